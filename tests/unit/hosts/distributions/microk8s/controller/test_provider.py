"""What the controller plans for MicroK8s hosts."""

from __future__ import annotations

import json

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.host import Drift
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.spec import HostSpec
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.refusals import site_problems
from support.microk8s_inventories import RULES, SERVER, completed


def test_taking_over_restarts_nothing_and_leaves_nothing_for_a_second_run():
    common = HostSpec({"tls_sans": ["Theirs.test"]}, address="192.0.2.1", contact="a.example.com")
    server, worker = completed({}, common, guarded=False, held=False)
    assert (server.drift, server.spec_problems) == (Drift((), ("restarts without a limit", "hold")), ())
    assert (worker.package["channel"], worker.package["minor"]) == ("1.31/stable", "1.31")
    assert completed({}, common, server.settings["kept"])[0].drift == Drift()


def test_drift_names_what_differs_and_no_value():
    common = HostSpec({"tls_sans": [], "proxy": {"HTTPS_PROXY": "http://me:s3cret@proxy:3128"}})
    kept = {"hold": True, "users": ["old"], "tls_sans": ["ours.test"]}
    server, _worker = completed({"users": ["new"]}, common, kept, our_names=["ours.test"], node_ip="203.0.113.7")
    assert server.drift == Drift(("the API's names", "address", "proxy"), ("users",))
    assert server.settings["former_users"] == ["old"]


@pytest.mark.parametrize(
    ("asked", "tracked", "new_hosts_get"),
    [
        ("1.31", "1.31/stable", "1.31/stable"),
        ("stable", "1.31/stable", "1.31/stable"),
        ("latest/stable", "latest/stable", "1.31/stable"),
        ("1.31/stable", "", "1.31/stable"),
        ("1.32/stable", "1.31/stable", None),
        ("1.32/stable", "", None),
    ],
)
def test_new_hosts_get_the_members_version_and_another_channel_is_refused(asked, tracked, new_hosts_get):
    server, worker = completed({"channel": asked}, channel=tracked)
    assert [len(host.spec_problems) for host in (server, worker)] == [0 if new_hosts_get else 1] * 2
    assert worker.package["channel"] == (new_hosts_get or "1.31/stable")


def test_what_would_lose_data_is_refused():
    server, worker = completed({"addons": {"registry": "--size=40Gi", "dns": "192.0.2.53"}})
    assert [problem.code for problem in (*server.spec_problems, *worker.spec_problems)] == ["addon_holds_data"]
    # dqlite does not list the new address, so the host could pass for one to wipe and join again.
    server, _worker = completed({}, HostSpec(address="198.51.100.1"))
    assert [problem.code for problem in site_problems(assess("c", RULES.capabilities, [server]))] == ["fixed_option"]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_registry_file_is_the_hosts_own_or_else_the_controllers(tmp_path, monkeypatch, as_text):
    monkeypatch.chdir(tmp_path)
    pems = {"ca": "CERTIFICATE", "cert": "CERTIFICATE", "key": "PRIVATE KEY"}
    pems = {key: f"-----BEGIN {label}-----\nc2VjcmV0\n-----END {label}-----\n" for key, label in pems.items()}
    for key, text in pems.items():
        (tmp_path / key).write_text("\ufeff" + text.replace("\n", "\r\n"))
    ca = str(tmp_path / "ca")
    given = {"configs": {"A.test": {"tls": {"ca_file": ca, "cert_file": "cert", "key_file": "key"}}}}
    server, worker = completed({"registries": json.dumps(given) if as_text else given}, present=(ca,))
    assert server.spec.host_paths == (ca,)
    own = {"ca_file": ca, "cert": pems["cert"], "key": pems["key"]}
    assert server.settings["kept"]["registries"] == {"configs": {"a.test": {"tls": own}}}
    assert worker.settings["kept"]["registries"] == {"configs": {"a.test": {"tls": pems}}}
    assert (worker.spec_problems, worker.settings["secrets"]) == ((), ["c2VjcmV0"])


def test_a_registry_file_that_is_nowhere_is_refused_before_anything_is_stored(tmp_path):
    with pytest.raises(KubeError, match=r"a\.crt, which is not on the host.*controller") as caught:
        completed({"registries": {"configs": {"a.test": {"tls": {"ca_file": str(tmp_path / "a.crt")}}}}})
    assert [problem.code for problem in caught.value.problems] == ["bad_variable"]


def test_addons_as_people_write_them():
    written = {"core/dns": None, "rbac": "false", "metallb": "2001:db8::/120", "minio": "-c 9Gi", "x/y": ["a b", 1]}
    assert RULES.spec({"addons": written}, SERVER, HostSpec()).addons == {
        "dns": (),
        "rbac": None,
        "metallb": ("2001:db8::/120",),
        "minio": ("-c", "9Gi"),
        "x/y": ("a b", "1"),
    }
    assert RULES.spec({"addons": ["rbac", "dns:192.0.2.53"]}, SERVER, HostSpec()).addons == {
        "rbac": (),
        "dns": ("192.0.2.53",),
    }


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"channel": 1.3}, "in quotes"),
        ({"channel": "v1.31.4"}, "such as 1.33/stable"),
        ({"hold": "forever"}, "true or false"),
        ({"users": ["--help"]}, "names of accounts"),
        ({"addons": {"core/ha-cluster": False}}, "wipes the cluster"),
        ({"addons": ["minio --password s3cret"]}, "'minio', which"),
        ({"addons": {"minio": "--password 's3cret"}}, "cannot be split"),
        ({"addons": ["dns", "core/dns"]}, "twice"),
    ],
)
def test_bad_variables(options, said):
    with pytest.raises(KubeError, match=said) as failure:
        RULES.spec(options, SERVER, HostSpec())
    assert "s3cret" not in str(failure.value)
