"""Host records, and where they go in CoreDNS's configuration.

A record is a pair of `template` rules that match its name, inside the block that serves that name. `hosts`
may appear only once in a block, and a block of our own would take the name's children away from the block that
serves them now. Where only whole blocks can be imported, ours repeats the rules that answer those children.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..._core.errors import KubeError, RefusalError, refusal
from ..._core.names import checked_address, is_address, is_dns_name
from .corefile import Block, Corefile, Directive, parse_corefile, parse_directives, within
from .layout import Layout
from .matching import Records, followed, is_wildcard, looks_like_address, matching, query_for, target_of, zone_of
from .shadowing import answering_template, rewriting_rule

MOST_RECORDS = 2000
_LARGEST_CONFIG_MAP = 1 << 20
TTL = 30
_BEGIN = "# BEGIN evenkeel.kube hosts"
_END = "# END evenkeel.kube hosts"
_SECTION = re.compile(rf"^[ \t]*{_BEGIN}[ \t\r]*\n(.*?)^[ \t]*{_END}[ \t\r]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_RULE = re.compile(r'template IN (?:A|AAAA) (\S+) \{\s+match (\S+)\s+((?:answer "[^"\n]*"\s+)*)fallthrough\s+\}')
_VALUE = re.compile(r' IN (?:A|AAAA|CNAME) (\S+?)\.?"')
_OVERRIDES, _SERVERS = "custom/*.override", "custom/*.server"
_OVERRIDE_KEY = "evenkeel.override"
# Keys are imported in the order of their names, and the first template that matches answers.
_EARLY_OVERRIDE_KEY = "0-evenkeel.override"
_SERVER_KEY = "evenkeel.server"
_OUR_KEYS = (_OVERRIDE_KEY, _EARLY_OVERRIDE_KEY, _SERVER_KEY)
# The plugins that a block of our own repeats, and those that do not decide what a name outside the cluster resolves to.
_REPEATED = {"acl", "bind", "forward", "hosts", "rewrite", "template"}
_LEFT_OUT = {
    *("autopath", "bufsize", "cache", "cancel", "debug", "errors", "health", "kubernetes", "loadbalance", "log"),
    *("loop", "metadata", "minimal", "pprof", "prometheus", "ready", "reload"),
}


@dataclass(frozen=True)
class DnsConfig:
    """CoreDNS's stored configuration, from which host records are read and into which they are written."""

    corefile: str
    # The data of the ConfigMap that is mounted in the folder `custom`.
    custom: Mapping[str, str] = field(default_factory=dict)
    # Whether k3s writes the Corefile anew at each server start, so nothing of ours can be kept there.
    rewritten: bool = False
    layout: Layout = field(default_factory=Layout)

    @cached_property
    def records(self) -> Records:
        inline = [] if self.rewritten else _SECTION.findall(self.corefile)
        found: dict[str, set[str]] = {}
        for text in (*inline, *(self.custom.get(key, "") for key in _OUR_KEYS)):
            for zone, pattern, answers in _RULE.findall(text):
                for name in (zone, f"*.{zone}"):
                    if answers and pattern == pattern_of(name):
                        found.setdefault(name, set()).update(_VALUE.findall(answers))
        return {name: tuple(sorted(found[name])) for name in sorted(found)}

    @property
    def imports_custom(self) -> bool:
        return self._imports_servers or any(map(self._imports_overrides, self._parsed.blocks))

    @property
    def reloads(self) -> bool:
        """Whether a running CoreDNS picks up a change by itself."""
        return self.layout.refreshed and any(block.has("reload") for block in self._parsed.blocks)

    def with_cluster_domain(self, records: Records) -> Records:
        """Returns the records with the cluster's domain after each value of the form SERVICE.NAMESPACE.svc."""

        def completed(value: str) -> str:
            is_short = value.endswith(".svc") and self._parsed.cluster_domains
            return f"{value}.{min(self._parsed.cluster_domains)}" if is_short else value

        return {name: tuple(map(completed, values)) for name, values in records.items()}

    def with_records(self, records: Records) -> DnsConfig:
        """Returns the configuration with exactly these records, each placed where its queries arrive."""
        if len(records) > MOST_RECORDS:
            raise KubeError(f"{len(records)} names are too many: a cluster holds at most {MOST_RECORDS}.")
        text = self.corefile if self.rewritten else _without_records(self.corefile)
        custom = {key: value for key, value in self.custom.items() if key not in _OUR_KEYS}
        inline: dict[int, list[str]] = {}
        servers: dict[str, list[str]] = {}
        overrides, override_key = [], _OVERRIDE_KEY
        for name in sorted(records, key=_answering_order):
            followed(name, records)
            block, zone = self._parsed.serving(name), zone_of(name)
            if block and self._imports_overrides(block):
                overrides.append(name)
                if answering_template(query_for(name), self._overrides(before=_OVERRIDE_KEY)):
                    override_key = _EARLY_OVERRIDE_KEY
            elif self._imports_servers and _allows_own_block(zone, block):
                servers[zone] = self._server(zone, records, block)
            elif block and not self.rewritten:
                inline.setdefault(block.opens_at, []).append(name)
            else:
                raise self._no_place(name, block)
        for position, names in sorted(inline.items(), reverse=True):
            text = _inserted(text, position, names, records)
        if overrides:
            custom[override_key] = _section(_rules(overrides, records))
        if servers:
            custom[_SERVER_KEY] = _section(line for lines in servers.values() for line in lines)
        _check_size(self.layout.config_map, [text], len(records))
        _check_size(str(self.layout.custom_map), custom.values(), len(records))
        return replace(self, corefile=text, custom=custom)

    def check_names(self, names: Iterable[str]) -> None:
        """Refuses a name that belongs to the cluster, or whose queries would not reach its record."""
        for name in names:
            for domain in self._parsed.cluster_domains:
                if within(domain, zone_of(name)) or within(name, f"svc.{domain}") or within(name, f"pod.{domain}"):
                    message = f"{name} would shadow names of the cluster, whose domain is {domain}."
                    raise refusal("shadows_cluster", message, "Use a name outside its svc and pod zones.")
            block = self._parsed.serving(name)
            nearest = max((len(zone) for zone in block.zones if within(name, zone)), default=0) if block else -1
            for zone, key in self._foreign_zones.items():
                if within(name, zone) and len(zone) > nearest:
                    message = f"{name} is in the zone {zone or '.'}, which {self._origin(key)} serves."
                    raise refusal("zone_taken", message, "Put the record in that key's block.")
            if rule := block and self._shadowing_rule(query_for(name), block):
                words = " ".join(rule.text.split())
                message = f"Queries for {name} would not reach its record: `{words}` in {rule.origin} takes them first."
                raise refusal("record_shadowed", message, "Make that rule leave the name out, or use another name.")

    @cached_property
    def _parsed(self) -> Corefile:
        """The Corefile without our records."""
        return parse_corefile(
            self.corefile if self.rewritten else _SECTION.sub("", self.corefile), ports=self.layout.ports
        )

    @property
    def _imports_servers(self) -> bool:
        return bool(self.layout.custom_map) and any(path.endswith(_SERVERS) for path in self._parsed.imports)

    def _imports_overrides(self, block: Block) -> bool:
        return bool(self.layout.custom_map) and any(map(_is_override_import, block.directives))

    @cached_property
    def _foreign_zones(self) -> dict[str, str]:
        """The zones that others' .server keys serve, each with its key."""
        keys = self._foreign_keys(".server") if self._imports_servers else ()
        files = {key: parse_corefile(self.custom[key], self._origin(key), self.layout.ports) for key in keys}
        return {zone: key for key, file in files.items() for block in file.blocks for zone in block.zones}

    @cached_property
    def _foreign_overrides(self) -> dict[str, list[Directive]]:
        return {key: parse_directives(self.custom[key], self._origin(key)) for key in self._foreign_keys(".override")}

    def _overrides(self, before: str | None = None) -> list[Directive]:
        """Returns the directives of others' .override keys, or of those that are imported before the given key."""
        keys = [key for key in self._foreign_overrides if before is None or key < before]
        return [directive for key in keys for directive in self._foreign_overrides[key]]

    def _foreign_keys(self, suffix: str) -> list[str]:
        return sorted(key for key in self.custom if key.endswith(suffix) and key not in _OUR_KEYS)

    def _origin(self, key: str) -> str:
        return f"the key {key} of {self.layout.custom_map}"

    def _shadowing_rule(self, name: str, block: Block) -> Directive | None:
        if not self._imports_overrides(block):
            # The record is then the first template of its block.
            return rewriting_rule(name, block.directives)
        at = list(map(_is_override_import, block.directives)).index(True)
        above, below = block.directives[:at], block.directives[at:]
        return rewriting_rule(name, (*above, *self._overrides(), *below)) or answering_template(
            name, (*above, *self._overrides(before=_EARLY_OVERRIDE_KEY))
        )

    def _server(self, zone: str, records: Records, serving: Block | None) -> list[str]:
        """Returns the lines of a server block for one zone, which repeats the rules of the block that served it."""
        wildcards = [name for name in matching(f"*.{zone}", records) if self._parsed.serving(name) is serving]
        ours = _rules([zone, *wildcards] if zone in records else wildcards, records)
        repeated = [rule.text for rule in (serving.directives if serving else ()) if rule.name in _REPEATED]
        # No indentation, so that the largest number of records still fits in a ConfigMap.
        lines = [line.strip() for text in (*ours, *repeated) for line in text.splitlines()]
        return [f"{zone}:{self.layout.ports.target} {{", *lines, "}"]

    def _no_place(self, name: str, block: Block | None) -> RefusalError:
        if block is None:
            port = self.layout.ports.target
            message = f"No block of the Corefile serves {name} on port {port}, where pods' queries arrive."
            return refusal("bad_corefile", message, f"Add a block for `.:{port}`.")
        if self.imports_custom:
            message = f"{name} is served by a block of the Corefile, which k3s rewrites at each server start."
            return refusal("zone_taken", message, "Let that block import /etc/coredns/custom/*.override.")
        message = f"This k3s does not import coredns-custom, so {name} would be lost at the next server start."
        return refusal("k3s_too_old", message, "k3s v1.22.7, v1.23.1 or later is needed.")


def parse_hosts(hosts: Mapping[Any, Any], *, need_addresses: bool, plain: bool = True) -> dict[str, tuple[str, ...]]:
    """Returns the option `hosts` as records in their standard spelling.

    `plain` allows only what /etc/hosts can hold, so neither wildcards nor aliases.
    """
    records: dict[str, tuple[str, ...]] = {}
    for typed, value in hosts.items():
        name = _spelled(typed)
        if not _is_host_name(name if plain else query_for(name)):
            forms = "an exact name" if plain else "a name such as db.test or *.apps.test"
            raise KubeError(f"{typed!r} is not a host name. Use {forms}.")
        values = (value if isinstance(value, list) else [value]) if need_addresses else []
        if need_addresses and not (value and values):
            raise KubeError(f"{typed} has no address.")
        parsed = tuple(sorted({_parse_value(name, item, plain=plain) for item in values}))
        if len(parsed) > 1 and not all(map(looks_like_address, parsed)):
            raise KubeError(f"{typed} has a host name among other values. Give it addresses, or one host name.")
        if records.setdefault(name, parsed) != parsed:
            raise KubeError(f"{name} is given twice, spelled differently, with different values.")
    return records


def _parse_value(name: str, value: object, *, plain: bool) -> str:
    if plain or not isinstance(value, str) or is_address(value.strip()):
        return checked_address(str(value).strip(), f"address of {name}")
    if not _is_host_name(_spelled(value)):
        raise KubeError(f"The value {value!r} of {name} is not an IP address or a host name.")
    return _spelled(value)


def _spelled(name: object) -> str:
    return str(name).strip().lower().removesuffix(".")


def _is_host_name(text: str) -> bool:
    return is_dns_name(text.replace("_", "x")) and not looks_like_address(text)


def desired_records(
    current: Records, hosts: Records, *, present: bool, exclusive: bool, keep: Iterable[str]
) -> Records:
    """Returns the records that the cluster should have after a task. `exclusive` spares the names in `keep`."""
    if not present:
        return {name: addresses for name, addresses in current.items() if name not in hosts}
    spared = set(keep)
    return {**{name: value for name, value in current.items() if not exclusive or name in spared}, **hosts}


def _check_size(config_map: str, texts: Iterable[str], count: int) -> None:
    size = sum(len(text.encode()) for text in texts)
    if size > _LARGEST_CONFIG_MAP:
        raise KubeError(
            f"With these {count} names the ConfigMap {config_map} would take {-(-size // 1024)} KiB, "
            f"and the API takes {_LARGEST_CONFIG_MAP >> 10}. Use fewer or shorter names."
        )


def _without_records(corefile: str) -> str:
    text = _SECTION.sub("", corefile)
    if _BEGIN in text or _END in text:
        message = f"The Corefile has a line `{_BEGIN}` or `{_END}` without its partner."
        raise refusal("bad_corefile", message, "Put it back, or delete our part of the Corefile.")
    strays = _RULE.sub("", "".join(_SECTION.findall(corefile))).strip()
    if strays:
        message = f"The Corefile has `{strays.splitlines()[0].strip()}` between `{_BEGIN}` and `{_END}`."
        raise refusal("bad_corefile", message, "Move what is not a record out of there, or put back a lost marker.")
    return text


def _inserted(text: str, brace: int, names: list[str], records: Records) -> str:
    rest, newline, _later = text[brace:].partition("\n")
    if rest.partition("#")[0].strip():
        message = f"The block that serves {names[0]} has more on the line of its opening brace."
        raise refusal("bad_corefile", message, "Move that to a line of its own.")
    line_end = brace + len(rest + newline)
    return text[:line_end] + _section(_rules(names, records), "    ") + text[line_end:]


def _is_override_import(directive: Directive) -> bool:
    return directive.name == "import" and directive.words[-1].endswith(_OVERRIDES)


def _section(lines: Iterable[str], indent: str = "") -> str:
    return "".join(f"{indent}{line}\n" for line in (_BEGIN, *lines, _END))


def _answering_order(name: str) -> tuple[bool, int, str]:
    """Sorts exact names first and then the longest wildcards, since the first template that matches answers."""
    return is_wildcard(name), -len(name) if is_wildcard(name) else 0, name


def _rules(names: Iterable[str], records: Records) -> list[str]:
    lines = []
    for name in names:
        owner, target = "{{ .Name }}" if is_wildcard(name) else f"{name}.", target_of(records[name])
        # A family with no address gets an empty answer, so that it is not looked up outside.
        for kind, is_v6 in (("A", False), ("AAAA", True)):
            # CoreDNS adds the addresses of a CNAME's target to the answer.
            data = [f"CNAME {target}."] if target else [f"{kind} {a}" for a in records[name] if (":" in a) == is_v6]
            options = [
                f"match {pattern_of(name)}",
                *(f'answer "{owner} {TTL} IN {one}"' for one in data),
                "fallthrough",
            ]
            lines += [f"template IN {kind} {zone_of(name)} {{", *(f"  {option}" for option in options), "}"]
    return lines


def pattern_of(name: str) -> str:
    """Returns the regular expression by which a record's rules match its queries."""
    return f"^{name}.$".replace(".", "[.]").replace("*", ".+")


def _allows_own_block(name: str, block: Block | None) -> bool:
    """Whether a block for just this name can answer the name's children as the serving block does."""
    if block is None:
        return True
    # CoreDNS does not start with two blocks for one zone.
    return name not in block.zones and {directive.name for directive in block.directives} <= _REPEATED | _LEFT_OUT
