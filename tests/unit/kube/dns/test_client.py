"""DNS over TCP, against messages spelled out byte by byte."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.client import lookup_over

NAME = "02 6462 04 74657374 00"
A = "c00c 0001 0001 0000001e 0004 c0000201"
AAAA = "c00c 001c 0001 0000001e 0010 20010db8000000000000000000000001"


def reply(number, *answers, flags="8180", extras=()):
    header = f"{number:04x} {flags} 0001 {len(answers):04x} 0000 {len(extras):04x}"
    message = bytes.fromhex(" ".join((header, NAME, "001c" if number % 2 else "0001", "0001", *answers, *extras)))
    return len(message).to_bytes(2, "big") + message


def lookup(*replies):
    return lookup_over(lambda _queries, _count: b"".join(replies), ["db.test"])["db.test"]


def test_a_name_is_asked_for_in_both_families():
    def exchange(queries, count):
        expected = [
            f"0019 000{n} 0100 0001 0000 0000 0000 {NAME} {kind} 0001" for n, kind in enumerate(("0001", "001c"))
        ]
        assert (queries, count) == (bytes.fromhex("".join(expected)), 2)
        return reply(0, A) + reply(1, AAAA)

    assert lookup_over(exchange, ["db.test"]) == {"db.test": {"192.0.2.1", "2001:db8::1"}}


@pytest.mark.parametrize("owner", [NAME, "03 777777 c00f"], ids=["in full", "label and pointer"])
def test_an_alias_gives_its_target_and_addresses_however_the_next_name_is_written(owner):
    alias = "c00c 0005 0001 0000001e 0006 03777777c00f"
    assert lookup(reply(0, alias, A.replace("c00c", owner)), reply(1)) == {"www.test", "192.0.2.1"}


def test_only_the_first_target_of_several_aliases_counts():
    first, second = "c00c 0005 0001 0000001e 0004 0142c00f", "c025 0005 0001 0000001e 0004 0163c00f"
    assert lookup(reply(0, first, second), reply(1)) == {"b.test"}


def test_no_such_name_and_addresses_outside_the_answer_give_nothing():
    assert lookup(reply(0, flags="8183", extras=[A]), reply(1, flags="8183")) == set()


def test_a_reply_cut_off_anywhere_is_no_answer_yet():
    whole = reply(0, A) + reply(1, AAAA)
    for length in range(len(whole)):
        with pytest.raises(NotYetError):
            lookup(whole[:length])


def test_many_names_share_connections_and_replies_come_in_any_order():
    counts = []

    def exchange(_queries, count):
        first = sum(counts) // 2
        counts.append(count)
        answers = [[] if n % 2 else [f"{A[:-2]}{first + n // 2:02x}"] for n in range(count)]
        return b"".join(reply(n, *answers[n]) for n in reversed(range(count)))

    found = lookup_over(exchange, [f"n{n}.test" for n in range(150)])
    assert found == {f"n{n}.test": {f"192.0.2.{n}"} for n in range(150)}
    # CoreDNS closes a connection after this many queries.
    assert max(counts) <= 128
