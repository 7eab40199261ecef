"""Runs the system's keepalived for the virtual address, with a unit and files of its own beside any of the user's."""

from __future__ import annotations

import json
import re
import shlex
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ..._core.codec import decode, encode
from ..._core.commands import NOT_FOUND
from ..._core.deadline import Deadline, NotYetError, attempt
from ..._core.errors import DeadlineError, KubeError
from ..model.keepalived import KEEPALIVED_CONFIG, KEEPALIVED_UNIT_FILE, Keepalived, KeepalivedSettings
from .host import Host
from .packages import install_packages
from .systemd import Unit, reload_units

UNIT = KEEPALIVED_UNIT_FILE.rpartition("/")[2]
# SELinux lets keepalived run what is in this folder.
_CHECK = "/usr/libexec/keepalived/evenkeel-check"
_NOTE = re.compile(r"(?m)^# From (\{.*)$")
_VRRP = 112
# The peer of a lone control plane: a local group for experiments (RFC 4727). With none, keepalived would use VRRP's
# own group, where another router may have the same id.
_NOBODY = "224.0.0.254"
_ADVERTISEMENT_SECONDS = 1.5
_ARP_SECONDS = 1
_MOVE_SECONDS = 5
_AWAIT_SECONDS = 60

_UNIT_TEXT = f"""\
# Written by evenkeel.kube.
[Unit]
Description=keepalived for the virtual address of the Kubernetes API
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/sbin/keepalived --dont-fork --vrrp --use-file={KEEPALIVED_CONFIG} \\
  --pid=/run/keepalived_evenkeel.pid --vrrp_pid=/run/keepalived_evenkeel_vrrp.pid
ExecReload=/bin/kill -HUP $MAINPID
KillMode=mixed
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""
_CHECK_TEXT = """\
#!/bin/sh
# Written by evenkeel.kube. Usage: evenkeel-check [serving | ready [ADDRESS]]
ask() {{
    curl --disable --silent --show-error --fail --noproxy '*' --output /dev/null {credentials} "$@"
}}
[ "$1" = serving ] || {{ ask --max-time 2.5 "https://${{2:-127.0.0.1}}:{port}/readyz"; exit; }}
ask --max-time 1.5 'https://127.0.0.1:{port}/readyz?exclude=etcd&exclude=etcd-readiness'
status=$?
# A slow answer is left to the other check, which is more patient.
[ $status = 0 ] || [ $status = 28 ]
"""
# A node whose check fails never holds the address, so one that was removed while it was off cannot take it back.
_CONFIG_TEXT = """\
# Written by evenkeel.kube.
# From {note}
global_defs {{
    enable_script_security
    script_user root
    max_auto_priority -1
}}

# Fails within 4 seconds of the API server's end.
vrrp_script api_serving {{
    script "{check} serving"
    interval 2
    timeout 4
    fall 2
    rise 3
    init_fail
}}

# Includes the datastore. It outwaits an election, during which no API server is ready.
vrrp_script api_ready {{
    script "{check} ready"
    interval 3
    timeout 6
    fall 6
    rise 1
    init_fail
}}

vrrp_instance api {{
    state BACKUP
    interface {settings.interface}
    virtual_router_id {router}
    priority 100
    advert_int 1
    # Peers take over in the same instant, and clients may hear the loser last. The winner soon announces it again.
    garp_master_delay 1
    garp_lower_prio_delay 1
    unicast_src_ip {settings.source}
    unicast_peer {{
        {peers}
    }}
    virtual_ipaddress {{
        {settings.address}/32
    }}
    track_script {{
        api_serving
        api_ready
    }}
}}
"""


def observe(host: Host, addresses: Sequence[str], deadline: Deadline) -> Keepalived | None:
    """Returns the state of our keepalived, or None if the host has none. `addresses` are those that the host has."""
    if not any(map(host.has, (KEEPALIVED_UNIT_FILE, KEEPALIVED_CONFIG))):
        return None
    settings, credentials = _stored(host)
    state = Unit(host, UNIT).state(deadline)
    intact = settings is not None and all(host.read(path) == text for path, text in _files(settings, credentials))
    held = settings.address if settings and settings.address in addresses else ""
    failure = _api_failure(host, held, deadline) if held and intact else ""
    return Keepalived(settings, intact, state.service.running and state.enabled, bool(held), failure)


def configure(
    host: Host,
    settings: KeepalivedSettings,
    credentials: Sequence[str],
    family: str,
    proxy: Mapping[str, str],
    deadline: Deadline,
) -> None:
    """Installs keepalived and starts it. `credentials` are the paths of the API's CA, a certificate and its key."""
    if not re.fullmatch(r"[\w.:-]+", settings.interface, re.ASCII):
        raise KubeError(f"keepalived cannot use the interface {settings.interface!r}, which has {settings.source}.")
    found = {name: host.run([name, "--version"], deadline, check=False).status for name in ("keepalived", "curl")}
    install_packages(host, family, [name for name, status in found.items() if status == NOT_FOUND], deadline, proxy)
    unit, before = Unit(host, UNIT), _stored(host)[0]
    # A reload leaves the address where it is.
    reloads = (
        before is not None and replace(before, peers=settings.peers) == settings and before.peers != settings.peers
    )
    running = unit.state(deadline).service.running
    if running and not reloads:
        unit.stop(deadline)
    for path, text in _files(settings, credentials):
        host.write(path, text, 0o755 if path == _CHECK else 0o644)
    reload_units(host, deadline)
    if running and reloads:
        host.run(["systemctl", "reload", UNIT], deadline)
    unit.start(deadline)


def remove(host: Host, deadline: Deadline) -> None:
    """Stops our keepalived, which passes the address on, and deletes its files. The package stays."""
    if host.has(KEEPALIVED_UNIT_FILE):
        Unit(host, UNIT).disable(deadline)
        Unit(host, UNIT).stop(deadline)
    paths = list(filter(host.has, (_CHECK, KEEPALIVED_CONFIG, KEEPALIVED_UNIT_FILE)))
    for path in paths:
        host.remove(path)
    if paths:
        reload_units(host, deadline)


def pass_on(host: Host, deadline: Deadline) -> None:
    """Moves the address to another control plane, if this one holds it and another is ready.

    keepalived tells its peers as it stops. Once started again, it leaves the address with the one that has taken it.
    """
    settings = _stored(host)[0]
    if settings is None or not settings.peers or not _holds(host, settings, deadline):
        return
    host.run(["systemctl", "try-restart", UNIT], deadline)
    patience = deadline.within(_MOVE_SECONDS)
    attempt(lambda: patience.poll(lambda: _check_api(host, settings.address, patience), settings.address, 0.2))


def await_address(host: Host, deadline: Deadline) -> None:
    """Waits until this host holds the address or hears the one that does, and the API answers there."""
    settings, unit, patience = _stored(host)[0], Unit(host, UNIT), deadline.within(_AWAIT_SECONDS)
    if settings is None:
        raise KubeError(f"{KEEPALIVED_CONFIG} is gone.")

    def settled() -> None:
        state = unit.state(deadline)
        if state.crashed:
            raise KubeError(f"keepalived does not start:\n{unit.log(deadline, state.service.started_at)}")
        _check_api(host, "127.0.0.1", patience)
        if not (_holds(host, settings, deadline) or _hears_holder(settings)):
            raise NotYetError("no control plane advertises it")
        _check_api(host, settings.address, patience)

    try:
        patience.poll(settled, f"the virtual address {settings.address}", 0.5)
    except DeadlineError as error:
        log = attempt(lambda: unit.log(deadline.overtime(5)))
        raise KubeError(f"{error}\nThe log of {UNIT} says:\n{log or 'nothing'}") from error


def owner_of(host: Host, address: str, deadline: Deadline) -> str:
    """Returns the MAC address of the neighbour that has this address, or "". A firewall does not hide it from ARP."""
    host.run(["ip", "neigh", "flush", "to", address], deadline, check=False)
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        # Port 9 discards what it gets.
        probe.sendto(b"", socket.MSG_DONTROUTE, (address, 9))

    def resolved() -> str:
        shown = host.run(["ip", "neigh", "show", "to", address], deadline, check=False).text
        found = re.search(r"lladdr (\S+)", shown)
        if found is None:
            raise NotYetError("nobody answers")
        return found[1]

    return attempt(lambda: deadline.within(_ARP_SECONDS).poll(resolved, address, 0.2)) or ""


def _stored(host: Host) -> tuple[KeepalivedSettings | None, Sequence[str]]:
    """Returns the settings and the credentials that our files were made from."""
    note = _NOTE.search(host.read(KEEPALIVED_CONFIG) or "")
    try:
        data = json.loads(note[1]) if note else {}
        return decode(KeepalivedSettings, data["settings"]), data["credentials"]
    except (ValueError, KeyError, TypeError):
        return None, ()


def _files(settings: KeepalivedSettings, credentials: Sequence[str]) -> list[tuple[str, str]]:
    """Returns the path and the text of each of our files."""
    flags = (word for pair in zip(("--cacert", "--cert", "--key"), credentials) for word in pair)
    peers = "\n        ".join(settings.peers or (_NOBODY,))
    config = _CONFIG_TEXT.format(
        note=encode({"settings": settings, "credentials": credentials}),
        check=_CHECK,
        settings=settings,
        router=_router_id(settings),
        peers=peers,
    )
    check = _CHECK_TEXT.format(credentials=shlex.join(flags), port=settings.api_port)
    return [(_CHECK, check), (KEEPALIVED_CONFIG, config), (KEEPALIVED_UNIT_FILE, _UNIT_TEXT)]


def _router_id(settings: KeepalivedSettings) -> int:
    return socket.inet_aton(settings.address)[-1] or 1


def _holds(host: Host, settings: KeepalivedSettings, deadline: Deadline) -> bool:
    return bool(host.run(["ip", "-o", "addr", "show", "to", settings.address], deadline, check=False).text.strip())


def _hears_holder(settings: KeepalivedSettings) -> bool:
    """Returns whether an advertisement of the address arrives. A raw socket gets only what the firewall lets in."""
    address, end = socket.inet_aton(settings.address), time.monotonic() + _ADVERTISEMENT_SECONDS
    with suppress(socket.timeout), socket.socket(socket.AF_INET, socket.SOCK_RAW, _VRRP) as listener:
        while (left := end - time.monotonic()) > 0:
            listener.settimeout(left)
            # The addresses follow 20 bytes of IP's header and 8 of VRRP's.
            if listener.recv(256)[28:32] == address:
                return True
    return False


def _check_api(host: Host, address: str, deadline: Deadline) -> None:
    if failure := _api_failure(host, address, deadline):
        raise NotYetError(f"the API is not ready at {address}: {failure}")


def _api_failure(host: Host, address: str, deadline: Deadline) -> str:
    """Returns what the health check says of the API at this address, or "" if that is ready."""
    done = host.run([str(host.path(_CHECK)), "ready", address], deadline, check=False)
    # curl follows a refused certificate with a paragraph of advice.
    return (done.stderr.partition("\n")[0] or f"status {done.status}") if done.status else ""
