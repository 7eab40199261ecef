"""Reads a node's settings and applies new ones: API names, address, proxy, registries, RBAC, users and the hold."""

from __future__ import annotations

import json
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from ....._core.codec import Data
from ....._core.commands import last_lines
from ....._core.deadline import Deadline
from ....._core.errors import KubeError
from ....._core.names import is_address
from ....._model.certificates import alternative_names, der
from ....._registries import containerd_config, containerd_files, mirrors
from ....model.keepalived import VIRTUAL_ADDRESS
from ....system.host import Host
from .. import layout
from ..layout import ARGS, CERTS, COMMAND, DATA, KICKER, SNAP
from . import config_text, rbac
from .services import Services
from .snapd import Snapd

_TEMPLATE = f"{CERTS}/csr.conf.template"
_ENVIRONMENT = f"{ARGS}/containerd-env"
CONTAINERD_TEMPLATE = f"{ARGS}/containerd-template.toml"
# As the snap's own template has it.
CONFIG_PATH = "${SNAP_DATA}/args/certs.d"
# Which registries the node was last given, and in which files.
_APPLIED_REGISTRIES = f"{ARGS}/evenkeel-registries.json"


def desired_names(kept: Data) -> list[str]:
    """Returns the names and addresses that the settings add to the API's certificate."""
    endpoint = urlsplit(f"//{kept.get('api_endpoint') or ''}").hostname
    names = filter(None, (*kept.get("tls_sans", ()), endpoint, *map(kept.get, ("contact", "address", VIRTUAL_ADDRESS))))
    return sorted({str(ip_address(name)) if is_address(name) else name.lower() for name in names})


def names_differ(kept: Data, facts: Data) -> bool:
    """Returns whether the API's certificate lacks a name, or has one of ours that is no longer asked for.

    Names that somebody else put in the certificate stay, and count as present.
    """
    desired = set(desired_names(kept))
    return not set(facts["our_names"]) <= desired <= set(facts["names"])


def registries_differ(kept: Data, facts: Data) -> bool:
    return mirrors.fingerprint(kept.get("registries", {})) != str(facts.get("registries", ""))


class Settings:
    def __init__(self, host: Host, deadline: Deadline) -> None:
        self._host = host
        self._deadline = deadline
        self._services = Services(host, deadline)

    def facts(self) -> Data:
        """Returns the settings that the node has now, for the controller to compare."""
        host = self._host
        return {
            "names": alternative_names(der(host.read(f"{CERTS}/server.crt"))),
            # The certificate is made from this copy of the template.
            "our_names": list(config_text.section(host.read(f"{CERTS}/csr.conf") or "").values()),
            "kubelet_names": alternative_names(der(host.read(f"{CERTS}/kubelet.crt"))),
            "node_ip": self._services.flag("kubelet", "--node-ip").partition(",")[0],
            "proxy_env": config_text.section(host.read(_ENVIRONMENT) or ""),
            "users": self._users(),
            "rbac": rbac.is_configured(self._services.arguments("kube-apiserver")),
            "registries": self._applied_registries().get("fingerprint", ""),
        }

    def check_users(self, kept: Data) -> None:
        for user in kept.get("users", ()):
            if self._host.run(["id", "--", user], self._deadline, check=False).status:
                raise KubeError(f"microk8s_users names {user}, who has no account on this host.")

    def apply_without_restart(self, settings: Data) -> None:
        """Applies the settings that need no restart: the drop-ins, the hold and the users."""
        kept, members = settings["kept"], self._users()
        self._services.install_drop_ins()
        Snapd(self._host, self._deadline).hold(held=kept.get("hold", True))
        self.check_users(kept)
        for user in sorted(set(kept.get("users", ())) - set(members)):
            self._host.run(["gpasswd", "--add", user, self._group()], self._deadline)
        for user in sorted(set(settings.get("former_users", ())) & set(members)):
            self._host.run(["gpasswd", "--delete", user, self._group()], self._deadline)

    def apply(self, settings: Data, *, control_plane: bool) -> bool:
        """Applies the settings that need a restart, and returns whether the node must now be restarted."""
        kept = settings["kept"]
        self._services.restore_files()
        variables, address = kept.get("proxy_env", {}), kept.get("address")
        Snapd(self._host, self._deadline).set_proxy(variables)
        changed = self._edit(_ENVIRONMENT, config_text.with_variables(self._host.read(_ENVIRONMENT) or "", variables))
        changed |= self._apply_registries(kept.get("registries", {}), settings.get("config_path", ""))
        if address and self.facts()["node_ip"] != address:
            changed |= self._set_flag("kubelet", "--node-ip", address)
        if address and control_plane:
            # Workers learn from this where the control planes are.
            changed |= self._set_flag("kube-apiserver", "--advertise-address", address)
        if settings.get("rbac") and self.facts()["rbac"] is False:
            changed |= self._set_flag("kube-apiserver", rbac.FLAG, rbac.MODE)
        if control_plane and names_differ(kept, self.facts()):
            self._reissue(kept)
            changed = True
        return changed

    def _applied_registries(self) -> Data:
        with suppress(ValueError):
            return dict(json.loads(self._host.read(_APPLIED_REGISTRIES) or "{}"))
        return {}

    def _apply_registries(self, sources: Data, folder: str) -> bool:
        host, before = self._host, self._applied_registries()
        if not sources and not before:
            return False
        for path in mirrors.node_paths(sources):
            if not host.has(path):
                raise KubeError(f"microk8s_registries names the file {path}, which this host does not have.")
        template = host.read(CONTAINERD_TEMPLATE) or ""
        # The controller names no folder in a step that has only the record, such as the wait after a reboot.
        folder = folder or containerd_config.sole_config_path(template) or CONFIG_PATH
        if sources and folder not in template:
            raise KubeError(
                f"containerd would not read the registries: set config_path in {CONTAINERD_TEMPLATE} to {folder}."
            )
        folder = folder.replace("${SNAP_DATA}", DATA)
        files = {f"{folder}/{name}": text for name, text in containerd_files.hosts_files(sources).items()}
        for path, text in files.items():
            host.write(path, text)
        for path in set(before.get("files", ())) - set(files):
            host.remove(path)
            with suppress(OSError):
                host.path(path).parent.rmdir()
        changed = self._edit(CONTAINERD_TEMPLATE, containerd_config.with_credentials(template, sources))
        host.write(
            _APPLIED_REGISTRIES, json.dumps({"fingerprint": mirrors.fingerprint(sources), "files": sorted(files)})
        )
        return changed

    def _reissue(self, kept: Data) -> None:
        """Issues the API's certificate anew, with the names that the settings ask for."""
        template = self._host.read(_TEMPLATE) or self._host.read(f"{SNAP}/certs/csr.conf.template") or ""
        # On a lone node, the kicker would answer the new template by killing every container.
        self._services.control("stop", KICKER)
        try:
            self._edit(_TEMPLATE, config_text.with_names(template, desired_names(kept)))
            done = self._host.run([COMMAND, "refresh-certs", "-e", "server.crt"], self._deadline, check=False)
            if names_differ(kept, self.facts()):
                self._edit(_TEMPLATE, template)
                said = last_lines(f"{done.text}\n{done.stderr}")
                raise KubeError(f"microk8s refresh-certs did not give the API's certificate its names:\n{said}")
        finally:
            Services(self._host, self._deadline.overtime(10)).control("start", KICKER)

    def _set_flag(self, file: str, name: str, value: str) -> bool:
        return self._edit(f"{ARGS}/{file}", config_text.with_flag(self._services.arguments(file), name, value))

    def _edit(self, path: str, text: str) -> bool:
        """Writes the file if its text differs, and returns whether it did."""
        changed = (self._host.read(path) or "") != text
        if changed:
            self._host.write(path, text, None)
        return changed

    def _group(self) -> str:
        strict = layout.manifest(self._host, "confinement") == "strict"
        return f"snap_{layout.NAME}" if strict else layout.NAME

    def _users(self) -> list[str]:
        start = f"{self._group()}:"
        lines = (line for line in (self._host.read("/etc/group") or "").splitlines() if line.startswith(start))
        return [user for line in lines for user in line.rpartition(":")[2].split(",") if user]
