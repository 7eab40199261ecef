"""The paths of a k3s installation on a host, and the text of the systemd files that we add to it."""

from __future__ import annotations

from dataclasses import dataclass

from ...._core.codec import Data
from ...._k3s.paths import CONFIG, CONFIG_FOLDER, DEFAULT_DATA, DataFolder
from ...._model.node import Role
from ...system.systemd import UNITS

ADMIN_KUBECONFIG = f"{CONFIG_FOLDER}/k3s.yaml"
ENVIRONMENT_FILE = f"{CONFIG_FOLDER}/evenkeel.env"
# Marks a node that has been in a cluster, so that a server does not start without its data. It is in a folder that
# k3s's own uninstall script deletes, so that it never holds up a later installation.
MEMBER_MARKER = f"{CONFIG_FOLDER}/evenkeel-member"
# What a host keeps while the cluster's token changes. NEW_TOKEN is there until the node has started with it.
TOKEN_FOLDER = f"{CONFIG_FOLDER}/evenkeel-token"
NEW_TOKEN = f"{TOKEN_FOLDER}/new"
# Which user has been given a context for kubectl.
KUBECTL_STATE = f"{CONFIG_FOLDER}/evenkeel-kubectl.json"
BINARY = "/usr/local/bin/k3s"
UNIT_NAMES = {Role.CONTROL_PLANE: "k3s.service", Role.WORKER: "k3s-agent.service"}
OUR_UNIT = "# Written by evenkeel.kube."

_UNIT = """\
[Unit]
Description=k3s {command}
Documentation=https://docs.k3s.io
Wants=network-online.target
After=network-online.target

[Service]
Type={type}
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/sysconfig/%N
EnvironmentFile=-{path}.env
ExecStart={binary} {command}
# Pods outlive a restart.
KillMode=process
Delegate=yes
LimitNOFILE=1048576
LimitNPROC=infinity
LimitCORE=infinity
TasksMax=infinity
TimeoutStartSec=0
Restart=always
RestartSec=5s

[Install]
WantedBy=multi-user.target
"""
_GUARD = """\
# Without its data a server would start a second cluster, and once removed it would join again.
ExecStartPre=/bin/sh -c 'test ! -e {member} || test -s {paths.sqlite} || \\
  {{ ls {paths.etcd_wal}/*.wal >/dev/null 2>&1 && test ! -e {paths.tombstone}; }} || \\
  {{ echo "evenkeel: this server has lost its data or its membership. Run evenkeel.kube.site, or delete {member}."; \\
  exit 1; }}'
"""


@dataclass(frozen=True)
class Layout:
    """Where one installation has its unit, binary, configuration and data.

    k3s reads the files in config.yaml.d in the order of their names, and the last one wins.
    """

    role: Role
    unit: str
    binary: str = BINARY
    config: str = CONFIG
    data: str = DEFAULT_DATA
    external_datastore: bool = False

    @classmethod
    def from_data(cls, data: Data) -> Layout:
        return cls(**{**data, "role": Role(data["role"])})

    @property
    def inherited(self) -> str:
        """Our file for the settings that a new node takes over from another node, or from its former unit."""
        return f"{self.config}.d/zz-evenkeel-1-inherited.yaml"

    @property
    def settings(self) -> str:
        """Our file for the settings that the role's variables give."""
        return f"{self.config}.d/zz-evenkeel-2-settings.yaml"

    @property
    def join(self) -> str:
        """Our file for what the node needs to bootstrap or join: the server, the token and its first taints."""
        return f"{self.config}.d/zz-evenkeel-3-join.yaml"

    @property
    def unit_path(self) -> str:
        return f"{UNITS}/{self.unit}"

    @property
    def drop_in(self) -> str:
        return f"{self.unit_path}.d/50-evenkeel.conf"

    @property
    def token_drop_in(self) -> str:
        return f"{self.unit_path}.d/60-evenkeel-token.conf"

    @property
    def kubectl_drop_in(self) -> str:
        return f"{self.unit_path}.d/70-evenkeel-kubectl.conf"

    @property
    def own_files(self) -> tuple[str, ...]:
        """The files that only we write, and that k3s reads at its start."""
        return self.inherited, self.settings, self.join, self.drop_in, ENVIRONMENT_FILE

    @property
    def next_binary(self) -> str:
        """Where an upgrade stages the new binary."""
        folder, _slash, name = self.binary.rpartition("/")
        return f"{folder}/.{name}-next"

    @property
    def paths(self) -> DataFolder:
        return DataFolder(self.data)

    @property
    def unit_environment(self) -> str:
        """The unit's environment file, which k3s's install script and k3s-ansible write."""
        return f"{self.unit_path}.env"

    @property
    def manifests(self) -> str:
        return f"{self.data}/server/manifests"

    def manifest(self, name: str) -> str:
        return f"{self.manifests}/evenkeel-{name}.yaml"

    def unit_text(self) -> str:
        command, kind = ("server", "notify") if self.role is Role.CONTROL_PLANE else ("agent", "simple")
        return f"{OUR_UNIT}\n{_UNIT.format(command=command, type=kind, path=self.unit_path, binary=self.binary)}"

    def drop_in_text(self, *, forgets_passwords: bool = False) -> str:
        """Returns our drop-in. `controller/agent_token.py` says why a server may have to forget its passwords."""
        has_data = self.role is Role.CONTROL_PLANE and not self.external_datastore
        guard = _GUARD.format(member=MEMBER_MARKER, paths=self.paths) if has_data else ""
        guard += f"ExecStartPre=/bin/rm -f {self.paths.passwords}\n" if forgets_passwords else ""
        return f"{OUR_UNIT}\n[Unit]\nStartLimitIntervalSec=0\n\n[Service]\nEnvironmentFile=-{ENVIRONMENT_FILE}\n{guard}"


NOT_INSTALLED = Layout(Role.WORKER, UNIT_NAMES[Role.WORKER])
