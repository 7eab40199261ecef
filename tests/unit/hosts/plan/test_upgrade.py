"""Planning upgrades and the renewal of certificates on hosts."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import Offer, View
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import UpgradeProgress
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.upgrade import check_target
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.report import describe
from ansible_collections.evenkeel.kube.plugins.module_utils._model.certificates import Certificate
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import Removal
from support.inventories import NOW, RULES, VERSION, Inventory, spec

ALL, NEXT, DAY = "s1 s2 s3 w1 w2 w3", "v1.32.1+k3s1", 24 * 3600


def upgraded(inventory, names, version=NEXT):
    for name in names.split():
        inventory.change(name, "installation", version=version).node(name, version=version)
    return inventory


def staged(inventory, names, **mark):
    for name in names.split():
        inventory.with_facts(name, upgrade=UpgradeProgress(**{"version": NEXT, **mark}))
    return inventory


def test_snapshot_and_staging_come_first_then_servers_singly_with_the_leader_last_then_batches():
    inventory = Inventory(ALL).ask(version=NEXT)
    assert inventory.outline("upgrade", batch=2)[:9] == [
        *("snapshot s1", f"stage {ALL}", "drain s2", "upgrade s2", "await_ready s1", "uncordon s2"),
        *("await_ready s1", "await_dns s2", "finish_upgrade s2"),
    ]
    assert inventory.only("upgrade", "upgrade", batch=2) == ["s2", "s3", "s1", "w1 w2", "w3"]
    assert all(step.critical for step in inventory.plan("upgrade").steps if step.action.value != "await_dns")
    assert inventory.steps("upgrade", "upgrade")["w1"].why == (f"from {VERSION} to {NEXT}",)


def test_the_snapshot_never_takes_the_name_of_a_backup():
    path = Inventory("s1").ask(version=NEXT).steps("snapshot", "upgrade", snapshot="/b/demo.tar.gz")["s1"].args.path
    assert path.startswith("/b/demo-before-upgrade-")


def test_nothing_is_drained_on_a_lone_node_or_when_told_so():
    assert Inventory("s1").ask(version=NEXT).only("drain", "upgrade") == []
    assert Inventory(ALL).ask(version=NEXT).only("drain", "upgrade", removal=Removal(drain=False)) == []


def test_the_version_that_runs_changes_nothing_and_no_version_is_said():
    assert Inventory(ALL).ask(version=VERSION).plan("upgrade").waves == []
    plan = Inventory(ALL).plan("upgrade")
    assert (plan.waves, [problem.code for problem in plan.warnings]) == ([], ["no_version"])


def test_site_refuses_another_version_and_points_to_upgrade():
    with pytest.raises(RefusalError, match=r"Run evenkeel\.kube\.upgrade"):
        Inventory("s1").ask(version=NEXT).plan()


@pytest.mark.parametrize(
    ("inventory", "code"),
    [
        (Inventory(ALL).ask(version="v1.30.9+k3s1"), "downgrade"),
        (Inventory(ALL).ask(version="v1.31.3+k3s9"), "downgrade"),
        (upgraded(Inventory(ALL), "s1").ask(version=VERSION), "downgrade"),
        (Inventory(ALL).ask(version="v1.33.0+k3s1"), "skipped_minor"),
        (upgraded(Inventory(ALL), "w1", "v1.30.1+k3s1").unlist("w1").ask(version=NEXT), "skipped_minor"),
        (Inventory(ALL).ask(version=NEXT).ask("w1", version="v1.32.2+k3s1"), "fixed_option"),
        (Inventory(ALL).ask(version=NEXT).limit("s1 s2 w1"), "outside_limit"),
        (Inventory(ALL).ask(version=NEXT).unlist("s3"), "outside_limit"),
        (Inventory("s1 s2 s3").ask(version=NEXT).cut_off("s3"), "host_unreachable"),
        (Inventory(ALL).ask(version=NEXT).stop("s1 s2"), "no_quorum"),
        (Inventory("s1 s2 s3").ask(version=NEXT).stop("s3").limit("s1 s2"), "quorum"),
        (Inventory(ALL).ask(version=NEXT).change("w1", "record", cluster="theirs"), "other_cluster"),
        (Inventory(new="s1").ask(version=NEXT), "no_cluster"),
    ],
)
def test_what_is_refused_before_any_step(inventory, code):
    assert code in inventory.refusal("upgrade")


def test_a_limit_takes_servers_first_and_workers_later():
    assert Inventory(ALL).ask(version=NEXT).limit("s1").only("upgrade", "upgrade") == ["s1"]
    later = upgraded(Inventory(ALL), "s1 s2 s3").ask(version=NEXT).limit("w2")
    assert later.outline("upgrade")[:3] == ["stage w2", "drain w2", "upgrade w2"]


def test_a_worker_that_may_be_away_and_a_new_host_are_left_out():
    inventory = Inventory("s1 w1 w2", new="w3").ask(version=NEXT).switch_off("w1")
    assert inventory.only("upgrade", "upgrade", ignore_problems=("host_unreachable",)) == ["s1", "w2"]


def test_the_next_run_takes_no_snapshot_and_goes_on_with_the_node_that_failed():
    inventory = staged(staged(upgraded(Inventory(ALL), "s2 s3"), "s1 w1 w2 w3"), "s3", begun=True).stop("s3")
    assert inventory.ask(version=NEXT).only("snapshot", "upgrade") == []
    assert (
        inventory.only("upgrade", "upgrade")
        == inventory.ask().only("upgrade", "upgrade")
        == ["s3", "s1", "w1", "w2", "w3"]
    )
    assert "upgrade_unfinished" in [problem.code for problem in health.problems(inventory.fleet())]


def test_a_run_that_only_staged_takes_its_snapshot_again_or_is_forgotten():
    inventory = staged(Inventory("s1 w1"), "s1 w1")
    assert inventory.ask(version=NEXT).only("snapshot", "upgrade") == ["s1"]
    assert inventory.ask(version=VERSION).outline("upgrade") == ["finish_upgrade s1 w1"]


def test_a_cordon_of_the_last_run_is_lifted_also_without_draining():
    inventory = staged(upgraded(Inventory("s1 w1"), "s1 w1"), "w1", begun=True)
    inventory.node("w1", labels_and_taints=LabelsAndTaints(cordoned=True, our_cordon=True))
    assert inventory.only("uncordon", "upgrade", removal=Removal(drain=False)) == ["w1"]


def test_an_only_server_that_is_down_half_way_is_brought_up_first():
    inventory = staged(staged(Inventory("s1 w1"), "w1"), "s1", begun=True).stop("s1").ask(version=NEXT)
    assert inventory.outline("upgrade") == ["stage s1", "start s1", "upgrade s1"]
    assert inventory.plan("upgrade").continues


def test_a_channel_is_asked_only_if_it_is_named_and_not_for_an_upgrade_under_way():
    assert [RULES.inquiry(spec("s1", **options)) for options in ({}, {"channel": "1.32", "version": NEXT})] == [
        None
    ] * 2
    assert RULES.inquiry(spec("s1", channel="1.32"))["channel"] == "v1.32"
    inventory = Inventory("s1 w1").ask(channel="stable")
    for name in inventory.hosts:
        inventory.with_facts(name, offer=Offer("v1.32.2+k3s1"))
    assert inventory.steps("stage", "upgrade")["w1"].args.package["version"] == "v1.32.2+k3s1"
    assert staged(upgraded(inventory, "s1"), "w1").steps("stage", "upgrade")["w1"].args.package["version"] == NEXT
    assert "404" in Inventory("s1").with_facts("s1", offer=Offer(failure="404")).refusal("upgrade")["no_version"]


def test_an_air_gap_gives_its_version_on_the_host_which_checks_it(tmp_path):
    (tmp_path / "empty").mkdir()
    assert "airgap_incomplete" in Inventory("s1").ask(airgap_dir=str(tmp_path / "empty")).refusal("upgrade")
    (tmp_path / "k3s").write_text("binary")
    inventory = Inventory("s1").ask(airgap_dir=str(tmp_path))
    args = inventory.steps("stage", "upgrade")["s1"].args
    check_target(NEXT, args.limits)
    with pytest.raises(RefusalError, match="skip"):
        check_target("v1.33.0+k3s1", args.limits)
    inventory.with_facts("s1", staged={"k3s": args.package["files"]["k3s"]["sha256"]})
    assert inventory.outline("upgrade") == []
    assert staged(inventory, "s1").only("upgrade", "upgrade") == ["s1"]


def ending(inventory, names, days, life=365, **kind):
    for name in names.split():
        leaf = Certificate("serving", NOW + (days - life) * DAY, NOW + days * DAY, **kind)
        inventory.change(name, "installation", certificates=(leaf,))
    return inventory


@pytest.mark.parametrize(("days", "life", "due"), [(31, 365, False), (29, 365, True), (4, 9, False), (2, 9, True)])
def test_a_leaf_is_renewed_in_its_last_30_days_or_its_last_third(days, life, due):
    assert ending(Inventory("s1"), "s1", days, life).only("renew_certificates") == ["s1"] * due


def test_renewals_go_one_at_a_time_and_keep_quorum():
    assert ending(Inventory(ALL), "w1 s1 s2", 5).only("renew_certificates") == ["s2", "s1", "w1"]
    assert "quorum" in ending(Inventory(ALL), "s1", 5).switch_off("s3").refusal()
    assert ending(Inventory(ALL), "s1", 5).limit("w1").outline() == []


def test_one_restart_serves_a_setting_and_a_renewal():
    step = ending(Inventory("s1"), "s1", 5).ask(config={"debug": True}).steps("restart")["s1"]
    assert (step.why, step.args.renew) == (("debug", "certificates expire soon"), ("serving",))


@pytest.mark.parametrize("has_quorum", [True, False])
def test_when_all_have_run_out_all_are_renewed_before_any_is_awaited(has_quorum):
    inventory = ending(Inventory("s1 s2 s3 w1"), "s1 s2 s3 w1", -1)
    view = View(inventory.fleet().store) if has_quorum else View()
    for name in ("s1", "s2", "s3"):
        inventory.with_facts(name, view=view)
    assert inventory.outline()[:3] == ["start s1 s2 s3 w1", "await_service s1 s2 s3 w1", "await_ready s1"]
    assert {(step.args.renew, step.args.restart) for step in inventory.steps("start").values()} == {
        (("serving",), True)
    }


def test_a_ca_is_only_reported():
    inventory = ending(Inventory("s1"), "s1", 5, is_ca=True)
    assert (inventory.outline(), [p.code for p in health.problems(inventory.fleet())]) == ([], ["authority_expiring"])


def test_results_list_certificates_by_expiry_and_by_each_hosts_clock():
    inventory = ending(ending(Inventory("s1 w1"), "s1", 200), "w1", 100).change("w1", "system", clock=NOW + DAY)
    listed = describe(inventory.fleet(), [], None)["certificates"]
    assert [(entry["node"], entry["days_left"]) for entry in listed] == [("w1", 99), ("s1", 200)]


def on_etcd(versions, k3s):
    """Each server reports the version of its own member alone."""
    names = " ".join(f"s{number}" for number, _version in enumerate(versions, 1))
    inventory = upgraded(Inventory(names), names, k3s)
    view = inventory.fleet().view
    for name, version in zip(names.split(), versions):
        members = tuple(replace(m, version=version if m.node == name else "") for m in view.datastore.members)
        inventory.with_facts(name, view=replace(view, datastore=replace(view.datastore, members=members)))
    return inventory


@pytest.mark.parametrize(
    ("versions", "running", "target", "old"),
    [
        (["3.5.26", "3.5.26", "3.5.21"], "v1.33.7+k3s1", "v1.34.3+k3s1", "3.5.21"),
        (["3.5.21"], "v1.32.9+k3s1", "v1.33.13+k3s1", "3.5.21"),
        (["3.6.7"] * 3, "v1.36.1+k3s1", "v1.37.0+k3s1", "3.6.7"),
        (["3.5.21"], "v1.33.5+k3s1", "v1.33.7+k3s3", ""),
        (["3.5.26"] * 3, "v1.33.7+k3s3", "v1.34.3+k3s1", ""),
        (["3.6.4", "3.5.21", "3.5.21"], "v1.33.5+k3s1", "v1.34.3+k3s1", ""),
        (["3.6.7"], "v1.36.1+k3s1", "v1.37.0+k3s1", ""),
    ],
)
def test_etcd_gets_a_new_minor_version_only_from_a_patch_release_that_is_safe(versions, running, target, old):
    inventory = on_etcd(versions, running).ask(version=target)
    if old:
        assert f"runs etcd {old}" in inventory.refusal("upgrade")["etcd_too_old"]
    assert inventory.only("upgrade", "upgrade", ignore_problems=("etcd_too_old",) if old else ())
