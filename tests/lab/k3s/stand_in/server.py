"""`k3s server`: the order in which a server comes up."""

from __future__ import annotations

import secrets
import threading
from pathlib import Path

from . import (
    agent,
    control_plane,
    controllers,
    datastore,
    deploy,
    encryption,
    external,
    host,
    passwords,
    pki,
    supervisor,
)
from .etcd import Member
from .runtime import FatalError, RetryError, background, info, link, log, retry, supervise, write
from .secrets_encrypt import Stages
from .sqlite import Database
from .web import Client, supervisor_client

KUBECONFIG = Path("/etc/rancher/k3s/k3s.yaml")


class Server:
    def __init__(self, options):
        self.options = options
        self.member = Member(options)
        self.ready = threading.Event()
        self.api = None
        self.token_file = options.server_dir / "token"
        self.saved_token = self.token_file.read_text().strip() if self.token_file.exists() else ""
        self.token = retry("Waiting for the token", options.secret, "token") or self.saved_token
        password = pki.split_token(self.token)[2] or secrets.token_hex(16)
        agent_token = retry("Waiting for the agent token", options.secret, "agent-token")
        self.passwords = {"server": password, "node": pki.split_token(agent_token)[2] or password}
        self.has_new_token = bool(self.saved_token) and pki.split_token(self.saved_token)[2] != password
        self.gateway = self.found_passwords = None

    def reset(self):
        if self.options["server"]:
            raise FatalError(
                "cannot perform cluster-reset while server URL is set - "
                "remove server from configuration before resetting"
            )
        if not self.token:
            raise FatalError(f"{self.token_file} does not exist, please pass --token to complete the restoration")
        try:
            datastore.reset(self.options, self.member, self.passwords["server"])
        except datastore.EtcdStoppedError as error:
            # A part of k3s that fails asks for an orderly shutdown, which ends with status 0.
            log("error", f'Shutdown request received: "{error}"')
            return
        self.write_tokens()
        info(
            "Managed etcd cluster membership has been reset, restart without --cluster-reset flag now. "
            "Backup and delete ${datadir}/server/db on each peer etcd server and rejoin the nodes"
        )

    def start(self):
        options = self.options
        was_reset = (options.db / "reset-flag").exists()
        (options.db / "reset-flag").unlink(missing_ok=True)
        self.found_passwords = datastore.stamped(options.server_dir / datastore.PASSWD)
        datastore.write_passwords(options, self.passwords)
        peer = self.choose_datastore()
        if not self.member:
            store = external.connect(options) if options["datastore-endpoint"] else Database(options).start()
            self.reconcile_keys(store)
        elif self.member.initialized:
            datastore.recover_keys(options, self.member, self.passwords["server"], new_token=self.has_new_token)
        pki.ensure_authorities(options.tls)
        control_plane.issue_certificates(options)
        authority = (options.tls / "server-ca.crt").read_text()
        self.api = Client(control_plane.LOCAL_URL, authority, options.tls / "client-supervisor")
        if self.member:
            self.member.prepare()

        # All of this happens with or without an etcd that works.
        supervisor.start(self)
        api_server = control_plane.api_server_command(options, bool(self.member))
        self.write_tokens()
        self.write_kubeconfig()
        deploy.stage(options)
        if not options["disable-agent"]:
            url = f"https://127.0.0.1:{options['https-listen-port']}"
            background(agent.start, options, url, self.passwords["node"], control_plane.LOCAL_URL)

        if self.member:
            self.member.start(peer)
            retry("Failed to test data store connection", self.member.test)
            info("etcd data store connection OK")
            if self.reconcile_keys(self.member.gateway):
                raise FatalError("the k3s stand-in must start again to use the datastore's keys")
        encryption.ensure_files(options)
        supervise(*api_server)
        retry("Waiting for API server to become available", self.api.text, "/readyz")
        info("Kube API server is now running")
        info("k3s is up and running")
        host.notify_ready()
        if was_reset:
            # The restored one may be of another machine of this name.
            retry("Failed to delete old node password secret", passwords.forget, self.api, options.node_name)
        control_plane.start_controllers(options)
        deploy.start(options, self.api)
        controllers.start(options, self.api, self.member)
        if options["secrets-encryption"] and not options["disable-agent"]:
            background(retry, "Unable to set encryption hash annotation", Stages(self).publish_state)
        self.ready.set()

    def rotate_token(self, password):
        """As in k3s, the server goes on accepting only the token that it has started with."""
        prefix = self.token_file.read_text().partition("::")[0]
        write(self.token_file, f"{prefix}::server:{password}\n")
        node = self.passwords["node"] if self.passwords["node"] != self.passwords["server"] else password
        datastore.write_passwords(self.options, {"server": password, "node": node})
        datastore.save_keys(self.options, self.gateway, password)

    def reconcile_keys(self, gateway):
        self.gateway = gateway
        keys = retry(
            "Waiting for the datastore", datastore.reconcile_keys, self.options, gateway, self.passwords["server"]
        )
        datastore.check_passwords(self.options, self.found_passwords, keys)
        return datastore.import_keys(self.options, keys)

    def choose_datastore(self):
        """Return the server to join, if any.

        Data on disk decides, then `datastore-endpoint`, then `server`, then `cluster-init`.
        """
        options, member = self.options, self.member
        member.heed_tombstone()
        if not member.initialized and options["datastore-endpoint"]:
            # Nothing checks the CA's hash in the token, or compares settings with another server's.
            self.member = None
            return None
        if not member.initialized and options["server"]:
            try:
                return self.fetch_keys()
            except RetryError as error:
                raise FatalError(f"starting kubernetes: preparing server: {error}") from None
        if self.has_new_token and not member.initialized and (options.db / "state.db").exists():
            raise FatalError(f"starting kubernetes: preparing server: {datastore.WRONG_TOKEN}")
        if member.initialized:
            info("Managed etcd cluster bootstrap already complete and initialized")
        elif options["cluster-init"]:
            info("Managed etcd cluster initializing")
            datastore.migrate(options, member)
        else:
            member.ensure_name()
            self.member = None
        return None

    def fetch_keys(self):
        if not self.token:
            raise RetryError("token is required to join a cluster")
        peer = supervisor_client(self.options["server"], self.token, "server")
        info("Managed etcd cluster not yet initialized")
        theirs = peer.call("GET", "/v1-k3s/config")
        differing = [name for name, value in self.options.critical().items() if theirs[name] != value]
        for name in differing:
            log("warning", f"critical configuration mismatched: {name}")
        if differing:
            raise RetryError(
                "failed to validate server configuration: critical configuration value mismatch between servers"
            )
        datastore.import_keys(self.options, peer.call("GET", "/v1-k3s/server-bootstrap"))
        return peer

    def write_tokens(self):
        prefix = f"K10{pki.fingerprint((self.options.tls / 'server-ca.crt').read_bytes())}::"
        write(self.token_file, f"{prefix}server:{self.passwords['server']}\n")
        link(self.token_file.with_name("node-token"), self.token_file)
        if self.passwords["node"] == self.passwords["server"]:
            link(self.token_file.with_name("agent-token"), self.token_file)
        else:
            write(self.token_file.with_name("agent-token"), f"{prefix}node:{self.passwords['node']}\n")

    def write_kubeconfig(self):
        options = self.options
        url = f"https://127.0.0.1:{options['https-listen-port']}"
        path = Path(options["write-kubeconfig"] or KUBECONFIG).absolute()
        write(path, pki.kubeconfig(url, options.tls / "server-ca.crt", options.tls / "client-admin"))
        try:
            path.chmod(int(options["write-kubeconfig-mode"] or "600", 8))
        except ValueError as error:
            log("error", f"Failed to set {path} to mode {options['write-kubeconfig-mode']}: {error}")
        if path != KUBECONFIG:
            link(KUBECONFIG, path)
        info(f"Wrote kubeconfig {path}")
