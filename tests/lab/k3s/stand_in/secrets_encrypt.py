"""`k3s secrets-encrypt`: the command, and what the server does when the command asks it."""

from __future__ import annotations

import re
import secrets
import time

from . import datastore, encryption
from .runtime import FatalError, RetryError, background, info, log, write
from .web import MERGE, StatusError, supervisor_client

PATH = "/v1-k3s/encrypt/config"
ANNOTATION = "k3s.io/encryption-config-hash"
RELOADS = re.compile(r'(?m)^apiserver_encryption_config_controller_automatic_reloads_total\{.*"success".*\} (\d+)')
# The API server looks at the file once a minute. k3s waits a minute for the metric to exist, and one for it to rise.
RELOAD_PATIENCE = 120


def main(options, words):
    again = {"stage": "reencrypt_active", "force": options["force"], "skip": options["skip"]}
    actions = {
        "enable": ({"enable": True}, 10, "secrets-encryption enabled"),
        "prepare": ({"stage": "prepare", "force": options["force"]}, 10, "prepare completed successfully"),
        "rotate": ({"stage": "rotate", "force": options["force"]}, 10, "rotate completed successfully"),
        "rotate-keys": ({"stage": "rotate_keys"}, 70, "keys rotated, reencryption finished"),
        "reencrypt": (again, 10, "reencryption started"),
    }
    action = " ".join(words)
    if action not in actions:
        raise FatalError(f"the k3s stand-in does not implement secrets-encrypt {action}")
    request, seconds, done = actions[action]
    file = options.server_dir / "token"
    if not options["token"] and not file.exists():
        raise FatalError(f"open {file}: no such file or directory")
    token = options["token"] or file.read_text().strip()
    client = supervisor_client(options["server"] or "https://127.0.0.1:6443", token, "server")
    try:
        client.call("PUT", PATH, request, timeout=seconds)
    except RetryError as error:
        raise FatalError(f"see server log for details: {getattr(error, 'text', error)}") from None
    print(done, flush=True)


def logged(error):
    """Return all that a client is told of an error."""
    label = f"secret-encrypt error ID {secrets.randbelow(100000):05}"
    log("error", f"{label}: {error}")
    return label


def dated_key():
    return encryption.new_key(f"aescbckey-{time.strftime('%FT%TZ', time.gmtime())}")


class Stages:
    def __init__(self, server):
        self.server = server
        self.options = server.options
        self.api = server.api

    def serve(self, request):
        if request.get("enable"):
            self.enable()
        elif not self.options["secrets-encryption"]:
            raise RetryError(f"missing annotation on node {self.options.node_name}")
        elif request["stage"] == "prepare":
            self.prepare(force=request["force"])
        elif request["stage"] == "rotate":
            self.rotate(force=request["force"])
        elif request["stage"] == "rotate_keys":
            self.rotate_keys()
        else:
            self.reencrypt(force=request["force"], skip=request["skip"])
        time.sleep(1)

    def enable(self):
        if (self.options.server_dir / encryption.CONFIG).exists():
            info("Secrets encryption already enabled")
        elif int(self.options.version.split(".")[1]) < 32:
            raise RetryError("open : no such file or directory")
        else:
            info("Enabling secrets encryption with identity provider, restart with secrets-encryption")
            encryption.write_keys(self.options, [])
            self.save()

    def prepare(self, *, force):
        """The new key comes last, so it encrypts only if there is no other."""
        if not force:
            self.require_stage("start", "reencrypt_finished")
        self.reach("prepare", [*encryption.read_keys(self.options), dated_key()])

    def rotate(self, *, force):
        if not force:
            self.require_stage("prepare")
        keys = encryption.read_keys(self.options)
        self.reach("rotate", [keys[-1], *keys[:-1]])

    def rotate_keys(self):
        self.require_stage("start", "reencrypt_finished")
        reloads = self.reloads()
        self.annotate(encryption.state_at(self.options, "reencrypt_active"))
        encryption.write_keys(self.options, [dated_key(), *encryption.read_keys(self.options)])
        end = time.monotonic() + RELOAD_PATIENCE
        while self.reloads() <= reloads:
            if time.monotonic() > end:
                raise RetryError("apiserver has not reloaded encryption configuration")
            time.sleep(5)
        self.rewrite_secrets()
        self.finish()

    def reencrypt(self, *, force, skip):
        """It answers at once, and does not wait for the API server to have the file."""

        def work():
            try:
                self.rewrite_secrets()
                if skip:
                    self.publish_state()
                else:
                    self.finish()
            except RetryError as error:
                log("error", error)

        if not force:
            self.require_stage("rotate")
        self.annotate(encryption.state_at(self.options, "reencrypt_active"))
        background(work)

    def require_stage(self, *stages):
        """Servers without the annotation are not compared."""
        nodes = self.api.call("GET", "/api/v1/nodes?labelSelector=node-role.kubernetes.io/control-plane%3Dtrue")
        found = {node["metadata"]["name"]: node["metadata"].get("annotations", {}) for node in nodes["items"]}
        states = {name: annotations[ANNOTATION] for name, annotations in found.items() if ANNOTATION in annotations}
        name = self.options.node_name
        if len(set(states.values())) > 1:
            raise RetryError(f"hash does not match between {' and '.join(states)}")
        if name not in states:
            raise RetryError(f"missing annotation on node {name}")
        stage, _, digest = states[name].partition("-")
        if stage not in stages:
            raise RetryError(f"incorrect stage: {stage} found on node {name}")
        if states[name] != encryption.state_at(self.options, stage):
            raise RetryError(f"invalid hash: {digest} found on node {name}")

    def reloads(self):
        return sum(map(int, RELOADS.findall(self.api.text("/metrics"))))

    def rewrite_secrets(self):
        """The API server stores an unchanged object again if it was not stored with the first key."""
        for secret in self.api.call("GET", "/api/v1/secrets")["items"]:
            path = "/api/v1/namespaces/{namespace}/secrets/{name}".format(**secret["metadata"])
            try:
                self.api.call("PUT", path, {"apiVersion": "v1", "kind": "Secret", **secret})
            except StatusError as error:
                if error.status != 409:
                    raise RetryError(f"failed to update secret: {error.text}") from None

    def finish(self):
        keys = encryption.read_keys(self.options)
        self.reach("reencrypt_finished", keys[:-1] or keys)

    def reach(self, stage, keys):
        encryption.write_keys(self.options, keys)
        state = encryption.state_at(self.options, stage)
        self.annotate(state)
        write(self.options.server_dir / encryption.STATE, state)
        self.save()

    def publish_state(self):
        self.annotate((self.options.server_dir / encryption.STATE).read_text())

    def annotate(self, state):
        change = {"metadata": {"annotations": {ANNOTATION: state}}}
        self.api.call("PATCH", f"/api/v1/nodes/{self.options.node_name}", change, MERGE)

    def save(self):
        datastore.save_keys(self.options, self.server.gateway, self.server.passwords["server"])
