"""A file that is cut off anywhere is not whole, and one that a user has edited is."""

from __future__ import annotations

import base64

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import damage as kind
from ansible_collections.evenkeel.kube.plugins.module_utils._model import damaged_files as whole
from ansible_collections.evenkeel.kube.plugins.module_utils._model.damaged_files import state_of

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nYWJj\nZGVm\n-----END CERTIFICATE-----"
KEY = "-----BEGIN EC PRIVATE KEY-----\nYWJj\n-----END EC PRIVATE KEY-----"
KUBECONFIG = "clusters:\n- cluster:\n    server: https://a\nusers:\n- user:\n    client-certificate: /a.crt\n    "
MANIFEST = """kind: Pod
spec:
  containers:
  - command: [etcd]
    name: etcd
    volumeMounts:
    - {mountPath: /data, name: data}
    - {mountPath: /certs, name: certs}
  volumes:
  - hostPath:
      path: /certs
    name: certs
  - hostPath:
      path: /data
    name: data"""
KUBELET = "cpuManagerReconcilePeriod: 0s\nkind: KubeletConfiguration\nstaticPodPath: /a\nvolumeStatsAggPeriod: 0s"


@pytest.mark.parametrize(
    ("is_whole", "text"),
    [
        (whole.is_whole_pem, KEY),
        (whole.is_whole_pair, f"{CERTIFICATE}\n{KEY}"),
        (whole.is_whole_kubeconfig, f"{KUBECONFIG}client-key: /a.key\n"),
        (whole.is_whole_kubeconfig, f"{KUBECONFIG}client-key-data: {base64.b64encode(KEY.encode()).decode()}"),
        (kind.is_whole_manifest, MANIFEST),
        (kind.is_whole_kubelet_config, KUBELET),
        (whole.is_whole_json, '{"nodes": [1]}'),
    ],
)
def test_every_cut_is_noticed(is_whole, text):
    content = text.encode()
    assert state_of(content, is_whole) == ""
    assert {state_of(content[:length], is_whole) for length in range(1, len(content))} == {"is cut off"}
    assert [state_of(other, is_whole) for other in (None, b"", bytes(9), content[:9] + bytes(9))] == [
        "is missing",
        "is empty",
        "is empty",
        "is cut off",
    ]


@pytest.mark.parametrize(
    ("is_whole", "text"),
    [
        (kind.is_whole_manifest, MANIFEST.replace("[etcd]", "[etcd, --no-such-flag]")),
        (kind.is_whole_manifest, MANIFEST.replace("[etcd]", "[etcd") + "\nstatus: {}\n"),
        (kind.is_whole_kubelet_config, "kind: KubeletConfiguration\nmaxPods: 7\n"),
        (kind.is_whole_kubelet_config, f"{KUBELET}\nmaxPods: 7\n"),
        (whole.is_whole_kubeconfig, f"{KUBECONFIG}token: abc\n"),
        (whole.is_whole_pem, f"# ours\n{CERTIFICATE}\n{CERTIFICATE}\n"),
    ],
)
def test_an_edited_file_is_whole(is_whole, text):
    assert state_of(text.encode(), is_whole) == ""
