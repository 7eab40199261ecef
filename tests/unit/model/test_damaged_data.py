"""Damaged etcd data is told from its files and from etcd's fatal line, and set aside only beside a quorum."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._model.damaged_data import (
    DATABASE,
    damage_in_files,
    damage_in_line,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.policy import may_set_aside

WAL = "member/wal/0000000000000000-0000000000000000.wal"
SNAPSHOT = "member/snap/0000000000000002-000000000000000b.snap"
WHOLE = {WAL: 64_000_000, "member/wal/0.tmp": 0, DATABASE: 16_801_792, SNAPSHOT: 7113}


@pytest.mark.parametrize(
    ("changes", "damage"),
    [
        ({}, ""),
        ({WAL: 28704}, ""),
        ({WAL: 0}, "its WAL is empty"),
        ({WAL: 80}, "its WAL is cut off"),
        ({WAL: None}, "its WAL is gone"),
        ({DATABASE: 0}, "its database is empty"),
        ({DATABASE: 100}, "its database is cut off"),
        ({DATABASE: None}, "its database is gone"),
        ({DATABASE: None, SNAPSHOT: None}, ""),
        ({DATABASE: None, "member/snap/000000000000000b.snap.db": 20480}, ""),
        (dict.fromkeys(WHOLE), "its data is gone"),
    ],
)
def test_the_sizes_of_the_files_show_damage(changes, damage):
    sizes = {path: size for path, size in {**WHOLE, **changes}.items() if size is not None}
    assert damage_in_files(sizes) == damage


@pytest.mark.parametrize(
    ("line", "damage"),
    [
        ("panic: cannot use none as id", "its WAL is damaged"),
        ("discovery failed: walpb: crc mismatch", "its WAL is damaged"),
        (
            "tocommit(40) is out of range [lastIndex(9)]. Was the raft log corrupted, truncated, or lost?",
            "its WAL has lost entries",
        ),
        ("panic: failed to recover v3 backend from snapshot", "its database is damaged"),
        ("failed to open database: invalid database", "its database is damaged"),
        ("fatal error: fault", "its database is damaged"),
        ("discovery failed: member 8e9e05c52164694d has already been bootstrapped", "it has lost its data"),
        ("failed to open database: open /var/lib/etcd/member/snap/db: no space left on device", ""),
        ("discovery failed: listen tcp 127.0.0.1:2379: bind: address already in use", ""),
        ("discovery failed: tls: failed to find any PEM data in key input", ""),
        ("", ""),
    ],
)
def test_a_fatal_line_shows_damage(line, damage):
    assert damage_in_line(line) == damage


@pytest.mark.parametrize(
    ("health", "allowed"),
    [("-++", True), ("+++", True), ("--+", False), ("+-+", False), ("-+", False), ("+", False), ("--+++", True)],
)
def test_the_first_member_is_set_aside_only_while_the_others_hold_quorum(health, allowed):
    members = tuple(Member(index, f"m{index}", (), healthy=sign == "+") for index, sign in enumerate(health))
    assert may_set_aside(Datastore(members), members[0]) is allowed


def test_nothing_is_set_aside_while_no_member_answers():
    assert not may_set_aside(Datastore(), None)
