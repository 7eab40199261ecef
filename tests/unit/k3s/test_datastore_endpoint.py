"""Reading k3s's datastore-endpoint."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s.datastore_endpoint import parse_endpoint


@pytest.mark.parametrize(
    ("text", "addresses", "passwords"),
    [
        ("https://A.test:2379,https://[fd00::1]:2379/", ("a.test:2379", "[fd00::1]:2379"), ()),
        ("postgres://k3s:p%40ss@db/k3s?sslmode=disable", ("db:5432",), ("p%40ss", "p@ss")),
        ("postgresql://a:1,b:2/k3s?user=k3s&password=word", ("a:1", "b:2"), ("word",)),
        ("postgres:///k3s?host=/run/postgresql", (), ()),
        ("postgres://", (), ()),
        ("mysql://root:a/b@c#d@tcp(mysqlDB:3307)/k3s?tls=true", ("mysqldb:3307",), ("a/b@c#d",)),
        ("mysql://root@unix(/run/mysqld/mysqld.sock)/k3s", (), ()),
        ("mysql://", (), ()),
        ("nats://user:word@localhost:4222?noEmbed", (), ("word",)),
    ],
)
def test_addresses_and_passwords_are_found(text, addresses, passwords):
    endpoint = parse_endpoint(text)
    assert (endpoint.addresses, endpoint.passwords) == (addresses, passwords)


@pytest.mark.parametrize(
    "text",
    [
        "hunter22",
        "sqlite:///hunter22.db",
        "https://hunter22",
        "https://a:2379, https://hunter22:2379",
        "https://a:hunter22@b:2379",
        "postgres://k3s:12/hunter22@db/k3s",
        "postgres://k3s:hunter22@db:99999/k3s",
        "mysql://k3s:hunter22@db:3306/k3s",
        "mysql://k3s:hunter22@tcp(db:3306)",
    ],
)
def test_a_bad_one_is_refused_without_being_quoted(text):
    with pytest.raises(KubeError, match="datastore-endpoint") as caught:
        parse_endpoint(text)
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("https://a:1,https://b:1", "https://c:1,https://b:1", True),
        ("https://a:1", "https://a:2", False),
        ("postgres://u:old@db/k3s", "postgresql://v:new@db:5432/k3s?sslmode=require", True),
        ("postgres://db/k3s", "postgres://db/other", False),
        ("mysql://u@tcp(db)/k3s", "mysql://u@unix(/socket)/k3s", False),
    ],
)
def test_logins_and_members_may_differ_for_one_datastore(first, second, same):
    assert parse_endpoint(first).is_same_datastore(parse_endpoint(second)) is same
