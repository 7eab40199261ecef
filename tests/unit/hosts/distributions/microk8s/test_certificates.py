"""The certificates of a kubelet and of kube-proxy, which a control plane signs with real OpenSSL."""

from __future__ import annotations

import base64
import re
import ssl
import subprocess
from dataclasses import replace
from unittest.mock import Mock

import pytest
from cryptography import x509

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.distribution import (
    MicroK8s,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.snapd import Snapd
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import CERTS, DATA
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.spec import HostSpec
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from support.microk8s_hosts import SnapHost
from support.microk8s_inventories import RULES, completed

KUBECONFIG = """\
clusters:
- cluster: {certificate-authority-data: Y2E=, server: https://127.0.0.1:16443}
users:
- user:
    client-certificate-data: b2xk
    client-key-data: b2xk
"""


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("server"))
    host.path(CERTS).mkdir(parents=True)
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=10.152.183.1 -keyout ca.key -out ca.crt"
    subprocess.run(request.split(), cwd=host.path(CERTS), check=True, capture_output=True)
    return MicroK8s(host, Deadline(300))


@pytest.fixture(scope="module")
def issued(signer):
    return signer.issue_certificates("w.example.test", ["192.0.2.9", "2001:db8::9"])


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setattr(Snapd, "describe", lambda *_args: {})
    host = SnapHost(tmp_path, "clustered.lock", "no-cert-reissue")
    for name in ("kubelet", "proxy"):
        host.write(f"{DATA}/credentials/{name}.config", KUBECONFIG, 0o660)
    return host


@pytest.mark.parametrize(
    ("name", "subject"),
    [("kubelet", "O=system:nodes,CN=system:node:w.example.test"), ("proxy", "CN=system:kube-proxy")],
)
def test_a_worker_gets_the_identities_that_a_join_gives(signer, issued, worker, name, subject):
    worker.microk8s.install_certificates(issued)
    certificate, key = (worker.path(f"{CERTS}/{name}.{part}") for part in ("crt", "key"))
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key)
    verify = ["openssl", "verify", "-CAfile", signer.host.path(f"{CERTS}/ca.crt"), "-purpose"]
    for purpose in ("sslclient", "sslserver") if name == "kubelet" else ("sslclient",):
        subprocess.run([*verify, purpose, certificate], check=True, capture_output=True)
    parsed = x509.load_pem_x509_certificate(certificate.read_bytes())
    assert parsed.subject.rfc4514_string() == subject
    assert (parsed.not_valid_after_utc - parsed.not_valid_before_utc).days == 3650

    config = worker.path(f"{DATA}/credentials/{name}.config")
    embedded = [base64.b64decode(text) for text in re.findall(r"-data: ([\w+/=]+)", config.read_text())]
    assert embedded == [b"ca", certificate.read_bytes(), key.read_bytes()]
    assert (config.stat().st_mode & 0o777, key.stat().st_mode & 0o777) == (0o660, 0o600)


def test_the_kubelets_certificate_names_the_node_and_no_key_stays_on_the_control_plane(signer, issued, worker):
    worker.microk8s.install_certificates(issued)
    assert worker.microk8s.installation().facts["kubelet_names"] == ["w.example.test", "192.0.2.9", "2001:db8::9"]
    assert set(signer.host.read_all("/**/*")) == {f"{CERTS}/ca.crt", f"{CERTS}/ca.key"}


@pytest.mark.parametrize(("name", "address"), [("w/O=system:masters", "192.0.2.9"), ("w", "192.0.2.9,DNS:kubernetes")])
def test_a_hosts_name_and_addresses_are_only_data(signer, name, address):
    with pytest.raises(KubeError, match="No certificate can name"):
        signer.issue_certificates(name, [address])


def test_a_worker_does_not_run_refresh_certs(worker):
    worker.run = Mock()
    worker.microk8s.renew(["kubelet", "proxy"])
    assert not worker.run.called


@pytest.mark.parametrize(
    ("names", "address", "reissued"),
    [
        (["a", "192.0.2.1"], None, False),
        (["a", "203.0.113.7"], None, True),
        (["a", "192.0.2.1"], "198.51.100.1", True),
        (["a", "192.0.2.1", "198.51.100.1"], "198.51.100.1", False),
        pytest.param(["a"], None, False, id="the kubelet's own, from before 1.28"),
    ],
)
def test_a_kubelet_whose_certificate_lacks_its_address_gets_a_new_one(names, address, reissued):
    server, _worker = completed({}, HostSpec(address=address), kubelet_names=names)
    assert (server.drift.reissue, "the kubelet's certificate" in server.drift.needs_restart) == (reissued, reissued)


def test_the_address_that_the_node_shows_counts_as_well_as_that_of_dqlite():
    server, _worker = completed({}, kubelet_names=["a", "198.51.100.1"])
    found = replace(server.installation, address="198.51.100.1")
    fleet = assess("c", RULES.capabilities, [replace(server, facts=replace(server.facts, installation=found))])
    assert fleet.hosts[0].node == Node("a", Role.CONTROL_PLANE, "198.51.100.1")
    assert RULES.complete(fleet.hosts[0], fleet).drift.reissue
