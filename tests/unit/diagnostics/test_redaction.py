"""Secrets go, by value, name and shape, and what explains a failure stays."""

from __future__ import annotations

import base64
import json
import time

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics import redaction
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.evidence import Evidence
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.redaction import Redactor

VALUE = "s3cr3tv4lue00000"
KEY_LINE = base64.b64encode(bytes(range(100, 148))).decode()
LOGIN = base64.b64encode(f"bob:{VALUE}".encode()).decode()
PEM = "-----{} EC PRIVATE KEY-----"


@pytest.mark.parametrize(
    "text",
    [
        f"k3s server --token {VALUE} --debug",
        f"k3s server --agent-token={VALUE}",
        f"Env:[K3S_TOKEN={VALUE} A=b]",
        f'password = "with space {VALUE}"',
        f"password: 'with space {VALUE}'",
        json.dumps(json.dumps({"apiKey": VALUE})),
        json.dumps(json.dumps(["--token", VALUE])),
        f"Authorization: Bearer {VALUE}",
        f"proxyconnect http://bob:{VALUE}@proxy:3128",
        f"joining with abc123.{VALUE} now",
        f"K10{'0' * 64}::server:{VALUE}",
        f"got eyJhbGciOiJSUzI1.eyJhdWQiOlsi.{VALUE}",
        f"t stdout F {PEM.format('BEGIN')}\nt stdout F {VALUE}\nt stdout F {PEM.format('END')}",
        f"{PEM.format('BEGIN')}\n{VALUE}",
        f"container &Container{{Env:[]EnvVar{{EnvVar{{Name:A,Value:one, {VALUE},ValueFrom:nil,}},}} start failed",
        f"HTTPHeaders:[]HTTPHeader{{HTTPHeader{{Name:X-Mine,Value:{VALUE},}},}}",
        f"data LS0tLS1CRUdJTiB{VALUE}==",
    ],
)
def test_an_unknown_secret_goes_by_its_name_or_shape(text):
    assert VALUE not in Redactor([]).text(text)


def test_a_key_whose_beginning_was_cut_off_goes():
    assert KEY_LINE not in Redactor([]).text(f"t stdout F {KEY_LINE}\nt stdout F {PEM.format('END')}\n")


@pytest.mark.parametrize(
    "text",
    [
        'MountVolume.SetUp failed for volume "a" : secret "db" not found',
        "--service-account-private-key-file=/etc/kubernetes/pki/sa.key --client-cert-auth=true",
        f"StartContainer for {'0a' * 32}",
        "lookup server.examplehostnames on 10.96.0.10:53",
        "events/default/demo-worker.18850a1b2c3d4e5f",
    ],
)
def test_what_is_no_secret_stays(text):
    assert Redactor([]).text(text) == text


@pytest.mark.parametrize(
    "found",
    [
        redaction.secrets_in_text(f'configs:\n  r:\n    auth:\n      password: "{VALUE}"\n'),
        redaction.secrets_in_text(f'Authorization = ["Basic {LOGIN}"]'),
        redaction.secrets_in_text(f"auth: {{password: {VALUE}, username: bob}}"),
        redaction.secrets_in_text(f"HTTP_PROXY=http://bob:%73{VALUE[1:]}@proxy"),
        redaction.secrets_in_tokens(f"K10{'0' * 64}::server:{VALUE}\n"),
        redaction.secrets_in_tokens(f"{VALUE},admin,admin\n"),
        redaction.secrets_in_value(json.dumps({"auths": {"r": {"auth": LOGIN}}}, separators=(",", ":"))),
        redaction.secrets_in_data({"Labels": {"k3d.cluster.token": VALUE}}),
        redaction.secrets_in_data({"Cmd": ["server", "--token", VALUE]}),
        redaction.secrets_in_data({"env": [{"name": "DB_PASSWORD", "value": VALUE}]}),
        redaction.secrets_in_env({"ANYTHING": VALUE}),
    ],
)
def test_a_secret_from_a_setting_goes_where_it_stands_alone(found):
    assert Redactor(found).text(f"a {VALUE} b") == "a ******** b"


def test_environments_keep_only_their_names():
    pod = {"env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"secretKeyRef": {"key": "k"}}}]}
    pod["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(pod)}
    shown = Redactor([]).data({"pod": pod, "record": {"env": {"A": "1"}}, "Env": ["A=1"], "Cmd": ["--token", "1"]})
    assert "1" not in json.dumps(shown)
    assert shown["pod"]["env"] == [{"name": "A", "value": "********"}, pod["env"][1]]
    assert (shown["Env"], shown["record"]) == (["A=********"], {"env": {"A": "********"}})


def test_a_value_that_is_also_a_name_stays():
    assert Redactor(["shop-1"], ["shop-1-worker"]).text("shop-1-worker is down") == "shop-1-worker is down"


def test_a_log_is_never_cut_within_a_line():
    evidence = Evidence()
    evidence.keep_end("a.log", f"first {VALUE}\nsecond\n".encode(), 15)
    assert (evidence.files, evidence.truncated) == ({"a.log": "second\n"}, ["a.log"])


@pytest.mark.parametrize("piece", ["token", "--a", "://a:", "eyJ", "password: \\", "a"])
def test_no_text_makes_it_slow(piece):
    began = time.process_time()
    Redactor(f"secret-{number}" for number in range(2000)).text(piece * ((512 << 10) // len(piece)))
    assert time.process_time() - began < 5
