"""--tags and --skip-tags, through the real ansible-playbook, on hosts that give canned answers."""

from __future__ import annotations

import re

import pytest

from support.canned_fleet import canned
from support.inventories import Inventory
from support.playbooks import play, silent_hosts

MANIFESTS = {"k3s_manifests": {"app": "{apiVersion: v1, kind: Namespace, metadata: {name: app}}"}}
LABELS = {"evenkeel_labels": {"zone": "a"}}
SETTING = {"k3s_config": {"agents": {"kubelet-arg": ["max-pods=50"]}}}


def drifted(folder):
    """A cluster in which every part has something to do."""
    inventory = Inventory("s1 w1").change("w1", "system", modules={})
    return canned(folder, inventory, **MANIFESTS, **LABELS, **SETTING)


def parts_done(fleet):
    signs = {"prepare w1": "preflight", "restart w1": "nodes", "configure s1": "addons", "mark w1": "labels"}
    return {part for step, part in signs.items() if step in fleet.steps} | (
        {"kubeconfig"} if fleet.kubeconfig.exists() else set()
    )


@pytest.mark.parametrize(
    ("playbook", "tags"),
    [("site", "addons, always, kubeconfig, labels, nodes, preflight"), ("upgrade", "always, kubeconfig")],
)
def test_they_are_listed(tmp_path, playbook, tags):
    assert f"TASK TAGS: [{tags}]" in play(tmp_path, playbook, "--list-tags").output


@pytest.mark.parametrize(
    ("option", "done"),
    [
        ("--tags=all", "preflight nodes addons labels kubeconfig"),
        ("--tags=preflight", "preflight"),
        ("--tags=kubeconfig --skip-tags=molecule-notest,notest", "kubeconfig"),
        ("--tags=addons,labels", "addons labels"),
        ("--skip-tags=addons,labels,kubeconfig", "preflight nodes"),
        ("--skip-tags=nodes", "preflight addons labels kubeconfig"),
    ],
)
def test_site_does_the_selected_parts_and_no_others(tmp_path, option, done):
    fleet = drifted(tmp_path)
    played = fleet.play("site", *option.split())
    assert (played.status, parts_done(fleet)) == (0, set(done.split())), played.output


@pytest.mark.parametrize(
    ("playbook", "options", "said"),
    [
        ("site", "--tags=kubeconfg", "site has no tag kubeconfg. Its tags are preflight, nodes,"),
        ("site", "--skip-tags=firewall", "site has no tag firewall."),
        ("site", "--tags=labels --skip-tags=labels", "site would do nothing"),
        ("site", "--skip-tags=always", "cannot run with --skip-tags always"),
        ("site", "--tags=kubeconfig --skip-tags=always", "cannot run with --skip-tags always"),
        ("site", "--tags=preflight -e evenkeel_recover=true", "the run's tags leave out nodes"),
        ("upgrade", "--tags=kubeconfig", "only takes --skip-tags kubeconfig"),
        ("reboot", "--tags=preflight", "It has none, and runs as a whole."),
        ("backup", "--skip-tags=untagged", "backup would do nothing"),
    ],
)
def test_tags_that_would_do_nothing_are_refused(tmp_path, playbook, options, said):
    fleet = drifted(tmp_path)
    played = fleet.play(playbook, *options.split())
    assert (played.status, said in played.output, parts_done(fleet)) == (2, True, set()), played.output


@pytest.mark.parametrize(
    ("inventory", "variables", "tag", "said"),
    [
        (Inventory(new="s1 w1"), {}, "kubeconfig", "no host that answers holds a cluster demo"),
        (Inventory("s1", new="w1"), LABELS, "labels", "w1 is not a node of demo yet."),
        (Inventory("s1"), {**MANIFESTS, "k3s_tls_sans": ["a.test"]}, "addons", "other changes wait there (tls-san)"),
    ],
)
def test_a_part_that_needs_the_nodes_is_refused_without_them(tmp_path, inventory, variables, tag, said):
    fleet = canned(tmp_path, inventory, **variables)
    played = fleet.play("site", f"--tags={tag}")
    assert (played.status, said in played.output, fleet.steps) == (2, True, set()), played.output


@pytest.mark.parametrize(
    ("own", "options", "done"),
    [
        (["cluster"], ["--tags=cluster", "--skip-tags=nodes,addons"], "preflight labels kubeconfig"),
        (["cluster"], ["--tags=app,kubeconfig"], "kubeconfig"),
        (["cluster"], ["--tags=app"], ""),
        (["cluster", "never"], [], ""),
    ],
)
def test_an_imported_site_leaves_other_tags_to_the_other_plays(tmp_path, own, options, done):
    fleet = drifted(tmp_path)
    later = {"hosts": "s1", "gather_facts": False, "tasks": [{"debug": {"msg": "went on"}, "tags": "always"}]}
    played = fleet.play([{"import_playbook": "evenkeel.kube.site", "tags": own}, later], *options)
    assert (played.status, "went on" in played.output, parts_done(fleet)) == (0, True, set(done.split())), played.output


def test_a_kind_cluster_has_only_preflight_as_a_part(tmp_path):
    inventory = {"all": {"hosts": {"b": {"evenkeel_distribution": "kind", **silent_hosts(tmp_path)}}}}
    refused = play(tmp_path, "site", "--tags=kubeconfig", inventory=inventory)
    assert (refused.status, "site runs as a whole, or with --tags preflight" in refused.output) == (2, True)
    tried = play(tmp_path, "site", "--tags=preflight", inventory=inventory)
    assert re.search(r"b was left as it is, since it did not answer", tried.output), tried.output
