"""Planning backups and restores of a cluster of hosts."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._archives import snapshot_archive
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Learned
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.installed import token_digest
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import RestoreProgress, Stage
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.node import plan_node
from ansible_collections.evenkeel.kube.plugins.module_utils._model.local_data import LocalData
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin
from ansible_collections.evenkeel.kube.plugins.module_utils._model.volumes import Volume
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet import archives
from support.inventories import VERSION, Inventory, address_of, variables_of

FIXED = {"authority": "ca", "token": token_digest("old"), "service-cidr": "10.43.0.0/16"}
ORIGIN = Origin("demo", "k3s", "host", VERSION, "etcd", FIXED)
ALL = "s1 s2 s3 w1 w2"


@pytest.fixture
def pack(tmp_path):
    def pack(name="demo.tar.gz", volumes=(), **changes):
        (tmp_path / "content").mkdir(exist_ok=True)
        (tmp_path / "content/etcd.db").write_bytes(bytes(range(256)) * 99)
        snapshot_archive.write(
            tmp_path / name, replace(ORIGIN, **changes), tmp_path / "content", Deadline(9), volumes=volumes
        )
        return str(tmp_path / name)

    return pack


@pytest.fixture
def path(pack):
    return pack()


def marked(inventory, path, attempt=1, **stages):
    """Each stage with its hosts. s1 is the founder."""
    identity = snapshot_archive.read(Path(path), Deadline(9)).id
    for stage, names in stages.items():
        for name in names.split():
            mark = RestoreProgress("demo", identity, path, attempt, address_of(name), name == "s1", stage=Stage(stage))
            inventory.with_facts(name, restore=mark)
    return inventory


def test_a_backup_is_one_step_on_a_server_that_works_even_outside_the_limit(tmp_path):
    inventory = Inventory(ALL).stop("s1").limit("w1")
    assert inventory.outline("backup", snapshot=str(tmp_path / "new")) == ["snapshot s2"]
    origin = inventory.steps("snapshot", "backup", snapshot=str(tmp_path / "new"))["s2"].args.origin
    assert (origin.version, origin.runtime, origin.fixed["authority"]) == (VERSION, "host", "ca")


def test_a_backup_needs_a_cluster_that_answers_and_a_place(tmp_path):
    new = str(tmp_path / "new")
    assert "no_quorum" in Inventory(ALL).stop("s1 s2").refusal("backup", snapshot=new)
    assert "no_cluster" in Inventory(new="s1").refusal("backup", snapshot=new)
    assert "archive_path" in Inventory("s1").refusal("backup", snapshot=str(tmp_path))


def test_a_backup_over_its_own_archive_is_fresh_or_fails(path):
    assert Inventory("s1").steps("snapshot", "backup", snapshot=path)["s1"].args.keep == 7
    assert "no_quorum" in Inventory(ALL).stop("s1 s2").refusal("backup", snapshot=path)


def test_an_archive_younger_than_max_age_stays_unless_forced(path):
    choices = {"snapshot": path, "retention": variables_of(run={"max_age": "600"}).options.retention}
    plan = Inventory("s1").plan("backup", **choices)
    assert (plan.waves, plan.snapshot["path"]) == ([], path)
    assert Inventory("s1").outline("backup", force=True, **choices) == ["snapshot s1"]


def test_a_backup_refuses_any_other_file(pack, tmp_path):
    (tmp_path / "notes").write_text("mine")
    earlier = pack("earlier", fixed={"authority": "other"})
    for other in (str(tmp_path / "notes"), pack("theirs", cluster="theirs"), earlier):
        assert "archive_exists" in Inventory("s1").refusal("backup", snapshot=other)
        assert Inventory("s1").outline("backup", snapshot=other, force=True) == ["snapshot s1"]


def test_a_download_that_is_cut_off_leaves_the_good_archive(pack, path, tmp_path):
    good, fetched = Path(path).read_bytes(), tmp_path / "fetched" / "archive"
    fetched.parent.mkdir()
    fetched.write_bytes(Path(pack("next")).read_bytes()[:-30])
    with pytest.raises(RefusalError, match="damaged"):
        archives.keep(fetched, {"path": path, "volumes": [], "keep": 0}, None, Deadline(9))
    assert Path(path).read_bytes() == good


@pytest.mark.parametrize("operation", ["backup", "restore"])
def test_the_archive_must_be_named(operation):
    assert "evenkeel_snapshot" in variables_of(run={"operation": operation, "snapshot": ""}).error
    assert variables_of(run={"operation": operation, "snapshot": "~/a"}).options.snapshot == str(Path.home() / "a")


def test_a_restore_checks_first_then_stops_all_and_brings_them_back_in_order(path):
    assert Inventory(ALL).outline("restore", snapshot=path) == [
        "check_space s1 s2 s3",
        "unpack s1",
        "halt s1 s2 s3 w1 w2",
        "restore s1",
        *("invite s2", "rejoin s2", "invite s3", "rejoin s3", "invite s1", "rejoin w1 w2"),
    ]
    plan = Inventory(ALL).plan("restore", snapshot=path)
    assert plan.continues
    assert all(step.critical for step in plan.steps if step.action.value != "rejoin")


def test_a_restore_needs_no_quorum_and_starts_from_a_server_that_is_installed(path):
    inventory = Inventory(ALL).stop("s2 s3").wipe("s1")
    assert inventory.outline("restore", snapshot=path)[:4] == [
        *("check_space s2 s3", "unpack s2", "halt s2 s3 w1 w2", "restore s2")
    ]


def test_only_hosts_of_another_ca_get_new_keys(pack, path):
    def rekeyed(inventory, path):
        halts = inventory.steps("halt", "restore", snapshot=path)
        return [name for name, step in halts.items() if step.args.progress.rekey]

    assert rekeyed(Inventory("s1 w1"), path) == []
    assert rekeyed(Inventory("s1 w1"), pack("other", fixed={"authority": "other"})) == ["s1", "w1"]
    # The worker has outlived its cluster, and the server was built anew.
    assert rekeyed(Inventory("s1 w1").change("s1", "installation", ca_digest="new"), path) == ["s1", "w1"]


def test_new_hosts_get_the_archives_version_before_anything_is_stopped(pack):
    path = pack(version="v1.30.9+k3s1")
    inventory = Inventory(new="s1 s2 w1")
    assert inventory.outline("restore", snapshot=path)[-5:] == [
        *("check_space s1", "install s1", "unpack s1", "halt s1", "restore s1")
    ]
    assert inventory.steps("install", "restore", snapshot=path)["s1"].args.package["version"] == "v1.30.9+k3s1"
    assert "archive_mismatch" in inventory.ask(version=VERSION).refusal("restore", snapshot=path)


def test_workers_that_outlived_their_servers_may_have_a_later_patch_but_no_later_minor(pack):
    inventory = Inventory("s1 w1").wipe("s1")
    assert inventory.only("halt", "restore", snapshot=pack(version="v1.31.1+k3s1")) == ["s1 w1"]
    assert list(inventory.refusal("restore", snapshot=pack(version="v1.30.9+k3s1"))) == ["archive_mismatch"]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"distribution": "microk8s"}, "foreign_archive"),
        ({"runtime": "container"}, "foreign_archive"),
        ({"version": "v1.32.0+k3s1"}, "archive_mismatch"),
        ({"fixed": {"service-cidr": "10.96.0.0/16"}}, "archive_mismatch"),
        ({"fixed": {"secrets-encryption": "true"}}, "archive_mismatch"),
    ],
)
def test_an_archive_that_does_not_fit_is_refused(pack, changes, code):
    assert code in Inventory(ALL).refusal("restore", snapshot=pack(**changes))


def test_a_missing_or_cut_off_archive_is_refused(path):
    assert "no_archive" in Inventory("s1").refusal("restore", snapshot=f"{path}.not")
    Path(path).write_bytes(Path(path).read_bytes()[:-9])
    assert "damaged_archive" in Inventory("s1").refusal("restore", snapshot=path)


def test_a_token_that_would_win_over_the_archives_is_refused_without_showing_it(path):
    said = Inventory("s1").ask(config={"token": "s3cret"}).refusal("restore", snapshot=path)["archive_mismatch"]
    assert ("k3s_token" in said, "s3cret" in said) == (True, False)
    inventory = Inventory("s1").ask(config={"token": "old"})
    facts = {**inventory.hosts["s1"].installation.facts, "token": token_digest("present")}
    assert inventory.change("s1", "installation", facts=facts).only("restore", "restore", snapshot=path) == ["s1"]
    inventory.change("s1", "installation", facts={**facts, "own_token": token_digest("present")})
    assert "command line" in inventory.refusal("restore", snapshot=path)["archive_mismatch"]


@pytest.mark.parametrize(
    ("inventory", "code"),
    [
        (Inventory(ALL).cut_off("w2"), "host_unreachable"),
        (Inventory(ALL).limit("s1 s2 s3"), "outside_limit"),
        (Inventory(ALL).unlist("s3"), "unknown_node"),
        (Inventory(ALL).unlist("w1"), "unknown_node"),
        (Inventory(ALL).change("w1", "record", cluster="theirs"), "other_cluster"),
        (Inventory(ALL).with_facts("w1", conflicting_distribution="RKE2"), "other_cluster"),
        (Inventory(ALL).with_facts("w1", record=None).change("w1", "installation", ca_digest="x"), "other_cluster"),
        (Inventory(ALL).change("w1", "installation", role=Role.CONTROL_PLANE), "fixed_option"),
        (Inventory(ALL).ask(version="v1.31.5+k3s1"), "fixed_option"),
        (Inventory("w1"), "no_cluster"),
    ],
)
def test_a_restore_needs_every_node_and_no_stranger(path, inventory, code):
    assert code in inventory.refusal("restore", snapshot=path)


def test_a_node_that_is_off_and_unlisted_is_no_obstacle(path):
    step = Inventory(ALL).stop("w2").unlist("w2").steps("restore", "restore", snapshot=path)["s1"]
    assert list(step.args.nodes) == ["s1", "s2", "s3", "w1"]


def test_the_archive_last_restored_is_restored_again_but_once_in_a_run(pack, path):
    inventory = marked(Inventory(ALL, new="w3"), path, done=ALL)
    assert inventory.outline("restore", snapshot=path, force=False) == []
    assert inventory.only("join") == ["w3"]
    unforced = variables_of(run={"force": False}).options.force
    for choices in (
        {"snapshot": path, "force": unforced},
        {"snapshot": path, "force": True},
        {"snapshot": pack("later")},
    ):
        assert inventory.steps("halt", "restore", **choices)["w1"].args.progress.attempt == 2


def test_the_last_restore_of_a_cluster_that_has_since_been_rebuilt_does_not_count(pack):
    path = pack(fixed={"authority": "gone"})
    assert marked(Inventory("s1"), path, done="s1").only("restore", "restore", snapshot=path) == ["s1"]


def test_a_run_killed_before_the_data_was_loaded_starts_again(path):
    inventory = marked(Inventory(ALL).stop("s1 w1"), path, stopped="s1 w1")
    inventory.change("s1", "installation", whole=False, ca_digest="", address="")
    assert inventory.outline("restore", snapshot=path) == Inventory(ALL).outline("restore", snapshot=path)


def test_a_run_killed_later_loads_nothing_again_and_wipes_no_voter(path):
    inventory = marked(Inventory(ALL).stop(ALL), path, working="s1", replaced="s2", stopped="s3 w1 w2")
    for name in ("s3", "w1", "w2"):
        inventory.change(name, "installation", ca_digest="before")
    assert inventory.outline("restore", snapshot=path) == [
        *("start s1 s2", "await_service s1", "invite s2", "rejoin s2", "invite s3", "rejoin s3"),
        *("invite s1", "rejoin w1 w2"),
    ]
    loaded = marked(Inventory("s1 w1").stop("s1 w1"), path, replaced="s1", stopped="w1")
    assert loaded.outline("restore", snapshot=path) == ["start s1", "restore s1", "invite w1", "rejoin w1"]


def test_another_archive_or_force_starts_an_unfinished_restore_anew(pack, path):
    inventory = marked(Inventory("s1 w1").stop("w1"), path, working="s1", stopped="w1")
    for choices in ({"snapshot": path, "force": True}, {"snapshot": pack("other")}):
        assert inventory.only("halt", "restore", **choices) == ["s1 w1"]


def test_a_forced_run_that_was_killed_is_not_taken_for_the_one_before(path):
    inventory = marked(marked(Inventory("s1 w1"), path, done="s1"), path, attempt=2, stopped="w1")
    assert inventory.steps("halt", "restore", snapshot=path)["s1"].args.progress.attempt == 3


def test_the_second_plan_joins_new_hosts_and_ends_the_restore_before_the_last_wait(path):
    inventory = marked(Inventory("s1 w1", new="s2"), path, working="s1 w1")
    assert inventory.outline("restore", snapshot=path)[-6:] == [
        *("install s2", "invite s2", "join s2", "finish_restore s1 w1", "await_ready s1", "await_dns s1 w1 s2")
    ]
    assert not inventory.plan("restore", snapshot=path).continues
    assert (
        marked(Inventory("s1 w1"), path, done="s1", working="w1").outline("restore", snapshot=path)[0]
        == "finish_restore w1"
    )


@pytest.mark.parametrize("operation", ["site", "preflight", "reboot", "remove_node", "backup", "upgrade"])
def test_other_operations_refuse_while_a_restore_is_unfinished(path, operation):
    inventory = marked(Inventory(ALL), path, done="s1 s2 s3 w1", working="w2").limit("s1")
    assert list(inventory.refusal(operation, snapshot=path, remove=("w1",))) == ["restore_unfinished"]


def test_an_unfinished_restore_shows_holds_up_the_node_module_and_can_be_reset(path):
    inventory = marked(Inventory("s1 w1"), path, working="s1", stopped="w1").change("w1", "installation", ca_digest="x")
    fleet = inventory.fleet()
    assert f"evenkeel_snapshot={path}" in health.problems(fleet)[0].remedy
    with pytest.raises(RefusalError, match="unfinished"):
        plan_node(fleet, fleet.hosts[0], None)
    assert inventory.outline("reset") == ["uninstall s1 w1"]


def test_k3s_is_not_restored_on_a_host_that_has_lost_its_address(path):
    inventory = Inventory(ALL).change("s2", "system", addresses=("198.18.9.9/16",), default_address="198.18.9.9")
    assert address_of("s2") in inventory.refusal("restore", snapshot=path)["address_lost"]


def test_a_restore_begins_again_if_a_control_plane_has_moved_meanwhile(path):
    inventory = marked(Inventory(ALL), path, working="s1", stopped="s2 s3 w1 w2")
    inventory.change("s1", "system", addresses=("198.18.9.9/16",), default_address="198.18.9.9")
    # As on MicroK8s, where no setting holds the address.
    inventory.change("s1", "record", settings={})
    mark = inventory.steps("halt", "restore", snapshot=path)["s1"].args.progress
    assert (mark.attempt, mark.address) == (2, "198.18.9.9")


def test_every_node_is_told_where_the_cluster_has_been_restored(path):
    rejoins = Inventory(ALL).wipe("s1", "198.18.9.9").stop("s2 s3").unlist("s2").unlist("s3")
    planned = rejoins.steps("rejoin", "restore", snapshot=path)
    assert {host: step.args.servers for host, step in planned.items()} == dict.fromkeys(("w1", "w2"), ("198.18.9.9",))


def test_a_half_joined_host_is_stopped_so_that_it_cannot_serve_the_old_data(path):
    inventory = (
        Inventory("s1 s2").change("s2", "record", phase=Phase.JOINING).change("s2", "installation", joined=False)
    )
    assert inventory.outline("restore", snapshot=path)[2:5] == ["halt s1", "stop s2", "restore s1"]


@pytest.mark.parametrize(("lost", "act"), [("s2", "join"), ("s1", "restore")])
def test_a_server_that_has_lost_its_data_since_it_came_back_gets_it_anew(path, lost, act):
    inventory = marked(Inventory(ALL), path, working=ALL).stop(lost).change(lost, "installation", whole=False)
    assert len(inventory.only(act, "restore", snapshot=path)) == 1
    assert lost not in inventory.only("start", "restore", snapshot=path)


@pytest.mark.parametrize("marks", ["s1", "s1 s2"])
def test_a_server_that_the_restored_datastore_does_not_list_joins_it(path, marks):
    inventory = marked(Inventory("s1 s2"), path, working=marks).stop("s2")
    del inventory.voters["s2"]
    assert inventory.only("join", "restore", snapshot=path) == ["s2"]


def with_volume(inventory):
    view, data = inventory.fleet().view, LocalData("the persistent volume db", "/db", ("w1",), "db", True, ("w1",))
    return inventory.with_facts("s1", view=replace(view, api=replace(view.api, local_data=(data,))))


def test_a_backup_looks_for_files_only_on_the_hosts_that_volumes_can_be_on(path):
    assert with_volume(Inventory(ALL)).outline("backup", snapshot=path) == ["find_volumes w1", "snapshot s1"]


@pytest.mark.parametrize(("listed", "paths"), [([Volume("old", "/old", ("s1",), False)], ["/old"]), (None, ["/db"])])
def test_a_restore_looks_for_the_volumes_before_new_hosts_join(pack, listed, paths):
    """An archive that lists none of its own is judged by those of the restored cluster."""
    path = pack(volumes=listed)
    inventory = with_volume(marked(Inventory("s1", new="w1"), path, working="s1"))
    first = inventory.plan("restore", snapshot=path).waves[0]
    assert [(step.host, step.args.paths) for step in first] == [("s1", paths), ("w1", paths)]


@pytest.mark.parametrize(("stage", "noted"), [("working", ()), ("done", None)])
def test_only_an_unfinished_restore_passes_on_what_it_found_on_a_disk(path, stage, noted):
    inventory = marked(Inventory("s1"), path, **{stage: "s1"})
    inventory.change("s1", "restore", paths_with_data=())
    assert inventory.steps("halt", "restore", snapshot=path, force=True)["s1"].args.progress.paths_with_data == noted


def test_a_volume_that_was_missing_stays_so_for_the_same_archive(pack):
    path = pack(volumes=[Volume("db", "/db", ("s1",), True)])
    inventory = marked(Inventory("s1 w1"), path, done="s1").change("s1", "restore", volumes_without_data=("db",))
    for archive_path, expected in ((path, ("db",)), (pack("other"), ())):
        halts = inventory.steps("halt", "restore", snapshot=archive_path)
        assert {step.args.progress.volumes_without_data for step in halts.values()} == {expected}

    inventory.change("s1", "restore", stage=Stage.WORKING)
    sought = inventory.steps("find_volumes", "restore", snapshot=path)["s1"].args.sought
    dispatch = SimpleNamespace(sought_volumes=lambda: sought, learned=lambda *_key: Learned(paths_with_data=("/db",)))
    assert ["data: db." in one.message for one in archives.missing_data(dispatch, ["s1"])] == [True]
    for ignored, expected in (((), ["db"]), (("volume_data_missing",), [])):
        finish = inventory.steps("finish_restore", "restore", snapshot=path, ignore_problems=ignored)["s1"]
        assert list(archives.with_missing_volumes(finish.args, dispatch).volumes_without_data) == expected


@pytest.mark.parametrize(("installed", "new", "noted"), [("", "s1", ()), ("s1", "", None)])
def test_a_host_that_the_restore_installs_has_no_data_if_the_archive_lists_no_volumes(pack, installed, new, noted):
    halt = Inventory(installed, new=new).steps("halt", "restore", snapshot=pack(volumes=None))["s1"]
    assert halt.args.progress.paths_with_data == noted
