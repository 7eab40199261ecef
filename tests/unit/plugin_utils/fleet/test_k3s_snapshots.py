"""Making an archive from one of k3s's own snapshots. The real-cluster test has snapshots that etcd wrote."""

from __future__ import annotations

import hashlib
import io
import itertools
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from ansible import constants

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Learned, Reply
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet import archives, k3s_snapshots, planning
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.cluster_inventory import ClusterInventory
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.dispatch import Dispatch
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.run_directory import RunDirectory
from support.inventories import Inventory, variables_of
from support.k3s_snapshots import AUTHORITY, bootstrap_key, cluster, node, snapshot

NAME = "etcd-snapshot-s2-1700000000"
WHOLE = snapshot(cluster("secret"))


def zipped(*contents):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"../{number}", content)
    return output.getvalue()


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    runs = itertools.count()

    def run(content, inventory=None, *, name=NAME, held="K10abc::server:secret"):
        """The last server has the content, unless there is none, and it is then a file on the controller."""
        fleet, dispatch = (inventory or Inventory("s1 s2")).fleet(), Dispatch(RunDirectory(str(next(runs))), "demo")
        options = variables_of(run={"operation": "restore", "snapshot": name}).options
        listed = ClusterInventory("demo", "k3s", options, {host.host: host.role for host in fleet.hosts})
        dispatch.keep_status("s1", dispatch.status("s1"))
        if not fleet.servers:
            Path(name).write_bytes(content)
        source = k3s_snapshots.K3sSnapshot(listed, fleet, dispatch)
        assert source.is_named
        for step in source.fetching():
            own = {f"etcd-snapshot-s2-170000000{n}": 5.0 for n in range(7)} if step.host == "s2" else {}
            learned = Learned(own_snapshots=own, sent_snapshot=name if name in own else "", tokens=(held,))
            dispatch.record(f"1.0.{step.host}", step, Reply(learned=learned), 0, 0)
            k3s_snapshots.download_path(dispatch, step.host).write_bytes(content if own else b"")
        return replace(listed, made_archive=source.archive()), fleet

    return run


def refusal_of(function, *arguments, **options):
    with pytest.raises(RefusalError) as caught:
        function(*arguments, **options)
    return caught.value.problems[0].code, str(caught.value)


def test_it_has_the_same_id_in_every_run_and_with_either_form_of_the_token(convert):
    first, second = (archives.read(made) for made, _ in (convert(WHOLE), convert(zipped(WHOLE), held="secret")))
    assert (first, first.created, first.volumes) == (second, "2023-11-14T22:13:20Z", None)
    assert first.origin.fixed["authority"] == hashlib.sha256(AUTHORITY.strip().encode()).hexdigest()


def test_the_last_change_to_a_key_counts(convert):
    later = [
        ("/registry/minions/s1", node("v1.32.1+k3s1")),
        ("/registry/minions/gone", node("v1.33.0+k3s1")),
        ("/registry/minions/gone", None),
        ("/registry/minions/w1", node("v1.34.0+k3s1", server=False)),
        ("/registry/secrets/default/a", b"k8s:enc:aescbc:" + b"x" * 9000),
        (bootstrap_key("new"), b"sealed"),
        (bootstrap_key("secret"), None),
    ]
    content = snapshot([*cluster("secret"), *later])
    origin = archives.read(convert(content, held="new")[0]).origin
    assert (origin.version, origin.fixed["secrets-encryption"]) == ("v1.32.1+k3s1", "true")
    code, said = refusal_of(convert, content)
    assert (code, "the servers have another. Set k3s_token" in said) == ("archive_mismatch", True)


@pytest.mark.parametrize(("options", "said"), [({}, "no server has one"), ({"token": "wrong"}, "k3s_token is another")])
def test_blank_hosts_need_the_token(convert, options, said):
    assert said in refusal_of(convert, WHOLE, Inventory(new="s1", **options))[1]


def test_blank_hosts_get_the_snapshots_version(convert):
    made, fleet = convert(snapshot(cluster("secret", "v1.32.1+k3s1")), Inventory(new="s1", token="secret"))  # noqa: S106
    steps = {step.action.value: step.args for step in planning.plan(made, fleet, ()).steps}
    assert (steps["install"].package["version"], steps["unpack"].path) == ("v1.32.1+k3s1", made.made_archive)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (cluster("secret", "v1.30.2+k3s1"), "is of Kubernetes v1.30.2+k3s1"),
        (
            cluster("secret", arguments=["server", "--service-cidr", "10.9.0.0/16", "--service-cidr", "fd00::/112"]),
            "has service-cidr 10.9.0.0/16,fd00::/112",
        ),
    ],
)
def test_one_that_does_not_fit_the_cluster_is_refused(convert, changes, said):
    assert said in refusal_of(planning.plan, *convert(snapshot(changes)), ())[1]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        pytest.param(WHOLE[:-5000], "damaged_archive", id="cut off"),
        pytest.param(WHOLE.replace(b"sealed", b"peeled"), "damaged_archive", id="altered"),
        pytest.param(zipped(WHOLE)[:-30], "damaged_archive", id="cut zip"),
        pytest.param(WHOLE[:9000] + hashlib.sha256(WHOLE[:9000]).digest(), "damaged_archive", id="lacks pages"),
        pytest.param(zipped(b"text"), "foreign_archive", id="another zip"),
        pytest.param(zipped(WHOLE, WHOLE), "foreign_archive", id="two in a zip"),
        pytest.param(b"", "foreign_archive", id="empty"),
        pytest.param(snapshot(cluster("secret")[1:]), "foreign_archive", id="not of k3s"),
    ],
)
def test_a_bad_file_is_refused(convert, content, code):
    assert refusal_of(convert, content)[0] == code


def test_a_wrong_name_lists_the_newest_of_each_server(convert):
    code, said = refusal_of(convert, WHOLE, Inventory("s1 s2 s3").cut_off("s3"), name="latest")
    assert code == "no_archive"
    assert "s1 has none. s2 has etcd-snapshot-s2-1700000006, " in said
    assert "-1700000002 and 2 older. s3 did not answer." in said
