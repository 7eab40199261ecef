"""Small snapshots in the format of etcd, with the objects that k3s would have stored."""

from __future__ import annotations

import hashlib
import json
import struct

PAGE = 4096
AUTHORITY = "the certificate\n"


def sized(number, *parts):
    """A protobuf field that holds the parts."""
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number * 8 + 2) + varint(len(content)) + content


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def entries(number, values):
    return b"".join(sized(number, sized(1, key), sized(2, value)) for key, value in values.items())


def stored(*fields):
    return b"k8s\0" + sized(1, sized(1, "v1")) + sized(2, *fields)


def node(version, *, server=True, arguments=None):
    labels = {"node-role.kubernetes.io/control-plane": "true"} if server else {}
    annotations = {} if arguments is None else {"k3s.io/node-args": json.dumps(arguments)}
    return stored(sized(1, entries(11, labels), entries(12, annotations)), sized(3, sized(7, sized(7, version))))


def bootstrap_key(token):
    return f"/bootstrap/{hashlib.sha256(token.encode()).hexdigest()[:12]}"


def cluster(token, version="v1.31.4+k3s1", arguments=None):
    """The changes that make a cluster, each a key with its value. A value of None deletes the key."""
    return [
        (bootstrap_key(token), b"sealed"),
        ("/registry/configmaps/kube-system/kube-root-ca.crt", stored(entries(2, {"ca.crt": AUTHORITY}))),
        ("/registry/minions/s1", node(version, arguments=arguments)),
    ]


def leaf(number, pairs):
    elements, data = b"", b""
    for place, (key, value) in enumerate(pairs):
        elements += struct.pack("<IIII", 0, 16 * (len(pairs) - place) + len(data), len(key), len(value))
        data += key + value
    more = (16 + len(elements + data)) // PAGE
    return (struct.pack("<QHHI", number, 2, len(pairs), more) + elements + data).ljust((more + 1) * PAGE, b"\0")


def snapshot(changes):
    """The bucket of revisions is a branch on page 3, with a leaf for each change. The first meta page is stale."""
    leaves, children = b"", b""
    for count, (key, value) in enumerate(changes):
        revision = struct.pack(">QcQ", count + 2, b"_", 0) + (b"t" if value is None else b"")
        number = 4 + len(leaves) // PAGE
        children += struct.pack("<IIQ", 0, 0, number)
        leaves += leaf(number, [(revision, sized(1, key) + b"\x10\x05" + sized(5, value or b""))])
    metas = (
        struct.pack("<QHHIIIIIQQQQQ", number, 4, 0, 0, 0xED0CDAED, 2, PAGE, 0, root, 0, 0, 0, 7 + number)
        for number, root in ((0, 999), (1, 2))
    )
    branch = struct.pack("<QHHI", 3, 1, len(changes), 0) + children
    pages = (*metas, leaf(2, [(b"key", struct.pack("<QQ", 3, 0))]), branch)
    database = b"".join(page.ljust(PAGE, b"\0") for page in pages) + leaves
    return database + hashlib.sha256(database).digest()
