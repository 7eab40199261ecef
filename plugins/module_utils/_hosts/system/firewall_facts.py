"""Reads the rules of this host's firewall, which is ufw or firewalld."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from ipaddress import ip_network

from ..._core.deadline import Deadline, in_parallel
from ..._core.errors import KubeError
from ..model import system_facts as model
from ..model.system_facts import ANYWHERE, Firewall, Rule
from .host import Host

_FIREWALLD_NOT_RUNNING = 252
# firewall-cmd is slow on a small or busy machine, and a firewall that was not read stays shut.
_FIREWALL_SECONDS = 60
_UFW_RULE = re.compile(
    r"^### tuple ### (route:)?allow\S* (tcp|udp|vrrp|any) (\S+) (\S+) any (\S+)(?: \S+ -)? in(?: comment=\S*)?$",
    re.MULTILINE,
)
_RICH_RULE = re.compile(
    r'^\s*rule family="ipv[46]" source address="([\da-fA-F:./]+)"(?: port port="([\d-]+)" protocol="(\w+)")? accept$',
    re.MULTILINE,
)
_RICH_VRRP_RULE = re.compile(r'(?m)^\s*rule family="ipv4" source address="([\d./]+)" protocol value="vrrp" accept$')


def read_firewall(host: Host, devices: Mapping[str, str], deadline: Deadline) -> Firewall:
    """Returns the active firewall and its rules. `devices` has the device of each of the host's addresses."""
    return _firewalld(host, devices, deadline) or _ufw(host, deadline) or Firewall()


def _started(host: Host, unit: str) -> bool:
    return host.path(f"/run/systemd/units/invocation:{unit}.service").is_symlink()


def _network(text: str) -> str:
    """Returns the text in CIDR form, or "" for a source of another kind, such as an ipset."""
    try:
        return str(ip_network(text, strict=False))
    except ValueError:
        return ""


def _port_rules(network: str, protocol: str, ports: str, zone: str = "") -> Iterator[Rule]:
    for first, last in re.findall(r"(?:^|,)(\d+)(?:[-:](\d+))?", ports):
        yield Rule(model.INPUT, network, protocol, int(first), int(last or first), zone)


def _ufw(host: Host, deadline: Deadline) -> Firewall | None:
    """Returns ufw's rules, or None if ufw is not active."""
    if host.read_variables("/etc/ufw/ufw.conf").get("ENABLED", "").lower() != "yes":
        return None
    # That file outlives the package, and says the same while the service is off.
    if not _started(host, "ufw") and "Status: active" not in host.run(["ufw", "status"], deadline, check=False).text:
        return None
    try:
        text = "\n".join(host.read(f"/etc/ufw/{name}.rules") or "" for name in ("user", "user6"))
    except KubeError as error:
        return Firewall(model.UFW, error=str(error))
    rules: list[Rule] = []
    for routed, protocol, ports, to, origin in _UFW_RULE.findall(text):
        everything, source, destination = protocol == ports == "any", _network(origin), _network(to)
        if everything and destination.endswith("/0"):
            rules.append(Rule(model.FORWARD_FROM if routed else model.INPUT, source))
        if everything and routed and source.endswith("/0"):
            rules.append(Rule(model.FORWARD_TO, destination))
        if not routed and destination == ANYWHERE and protocol == model.VRRP:
            rules.append(Rule(network=source, protocol=protocol))
        elif not routed and destination.endswith("/0"):
            for each in ("tcp", "udp") if protocol == "any" else (protocol,):
                rules += _port_rules(source, each, ports)
    ipv6 = host.read_variables("/etc/default/ufw").get("IPV6", "").lower() == "yes"
    return Firewall(model.UFW, tuple(rule for rule in rules if rule.network), ipv6=ipv6)


def _firewalld(host: Host, devices: Mapping[str, str], deadline: Deadline) -> Firewall | None:
    """Returns the rules that firewalld has both now and permanently, or None if it is not running."""
    if not _started(host, "firewalld") and not host.has("/run/firewalld.pid"):
        return None
    questions = (["--get-default-zone"], ["--list-all-zones"], ["--permanent", "--list-all-zones"])
    # One that hangs must leave time for the other facts.
    patience = deadline.within(min(_FIREWALL_SECONDS, deadline.remaining * 2 / 3))
    try:
        answers = in_parallel(lambda words: host.run(["firewall-cmd", *words], patience, check=False), questions)
    except KubeError as error:
        deadline.check("firewall-cmd")
        return Firewall(model.FIREWALLD, error=str(error))
    for done in answers:
        if done.status == _FIREWALLD_NOT_RUNNING:
            return None
        if done.status:
            return Firewall(model.FIREWALLD, error=done.stderr.strip()[-300:] or f"status {done.status}")
    zones = _zones(answers[1].text)
    now, lasting = set(_zone_rules(zones)), set(_zone_rules(_zones(answers[2].text)))
    # firewalld merges adjacent ports, so the two lists may spell one thing differently.
    rules = (now & lasting).union(_implied(now - lasting, lasting), _implied(lasting - now, now))
    bound = {device: name for name, zone in zones.items() for device in _words(zone, "interfaces")}
    default = answers[0].text.strip()
    return Firewall(
        model.FIREWALLD,
        tuple(sorted(rules, key=repr)),
        {address.partition("/")[0]: bound.get(device, default) for address, device in devices.items()},
        {source: name for name, zone in zones.items() for source in map(_network, _words(zone, "sources")) if source},
    )


def _zones(listing: str) -> dict[str, str]:
    return dict(re.findall(r"^(\S+).*\n((?:[ \t].*\n?)*)", listing, re.MULTILINE))


def _words(zone: str, key: str) -> list[str]:
    return " ".join(re.findall(rf"^ +{key}:(.*)", zone, re.MULTILINE)).split()


def _zone_rules(zones: Mapping[str, str]) -> Iterator[Rule]:
    for name, zone in zones.items():
        if _words(zone, "target") == ["ACCEPT"]:
            yield Rule(zone=name)
            yield from (Rule(model.FORWARD_FROM, source) for source in map(_network, _words(zone, "sources")) if source)
        for ports, protocol in (word.split("/") for word in _words(zone, "ports")):
            yield from _port_rules(ANYWHERE, protocol, ports, name)
        for source in filter(None, map(_network, _RICH_VRRP_RULE.findall(zone))):
            yield Rule(network=source, protocol=model.VRRP, zone=name)
        for address, ports, protocol in _RICH_RULE.findall(zone):
            if source := _network(address):
                yield from _port_rules(source, protocol, ports, name) if ports else [Rule(network=source, zone=name)]


def _implied(rules: set[Rule], others: set[Rule]) -> Iterator[Rule]:
    """Yields those of `rules` whose ports one of `others` opens too."""
    for rule in rules:
        alike = (one for one in others if (one.way, one.network, one.zone) == (rule.way, rule.network, rule.zone))
        if any(one.opens(rule.protocol, rule.port, rule.last) for one in alike):
            yield rule
