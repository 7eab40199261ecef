"""Settings from the environment, the config files and the command line, in rising order of precedence."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from functools import cached_property
from pathlib import Path

import yaml

from . import flags
from .network import interface_address
from .runtime import FatalError, RetryError, log

TRUTH = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


class Options(dict):
    """Values by flag name, and what follows from them."""

    # The release of k3s, which its Kubernetes reports as its own version.
    version = ""

    @property
    def data(self):
        return Path(self["data-dir"])

    @property
    def server_dir(self):
        return self.data / "server"

    @property
    def agent_dir(self):
        return self.data / "agent"

    @property
    def tls(self):
        return self.server_dir / "tls"

    @property
    def db(self):
        return self.server_dir / "db"

    @property
    def node_name(self):
        return (self["node-name"] or socket.gethostname()).lower()

    @cached_property
    def address(self):
        if self["node-ip"]:
            return self["node-ip"][0]
        return interface_address(self, 'no default routes found in "/proc/net/route" or "/proc/net/ipv6_route"')

    @property
    def addresses(self):
        return self["node-ip"] or [self.address]

    def secret(self, name):
        file = self[f"{name}-file"]
        if file and not Path(file).exists():
            raise RetryError(f'file "{file}" does not exist')
        return Path(file).read_text().strip() if file else self[name]

    def critical(self):
        return {name: self[name] for name in flags.CRITICAL} | {"disable-servicelb": "servicelb" in self["disable"]}


def misuse(message):
    print(f"Incorrect Usage: {message}\n", file=sys.stderr, flush=True)
    return FatalError(message)


def as_text(value):
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def as_list(value):
    return value if isinstance(value, list) else [value]


def read_files(named):
    """Merge config.yaml and its drop-ins. A file that was asked for by name must exist."""
    main = Path(named or "/etc/rancher/k3s/config.yaml")
    drop_ins = sorted(path for path in Path(f"{main}.d").glob("*") if path.suffix.lower() in {".yaml", ".yml"})
    if named and not main.exists() and not drop_ins:
        raise FatalError(f"stat {main}: no such file or directory")
    merged = {}
    for path in filter(Path.is_file, [main, *drop_ins]):
        try:
            content = yaml.safe_load(path.read_text()) or {}
        except yaml.YAMLError as error:
            raise FatalError(f"yaml: {error}") from None
        if not isinstance(content, dict):
            raise FatalError(f"yaml: unmarshal errors: {path} is not a mapping")
        for key, value in content.items():
            name = str(key).removesuffix("+")
            merged[name] = (merged.get(name, []) if name != key else []) + as_list(value)
    return [(name, as_text(value)) for name, values in merged.items() for value in values]


def read_command_line(arguments, known, aliases):
    pairs, words = [], []
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            words.append(argument)
            continue
        spelled, equals, value = argument.lstrip("-").partition("=")
        name = aliases.get(spelled, spelled)
        if name not in known:
            raise misuse(f"flag provided but not defined: -{spelled}")
        if not equals:
            value = "true" if known[name] is bool else next(remaining, None)
        if value is None:
            raise misuse(f"flag needs an argument: -{spelled}")
        pairs.append((name, value))
    return pairs, words


def assign(options, name, kind, value):
    if kind is list:
        options[name] += value.split(",") if name in flags.COMMA_LISTS else [value]
    elif (kind is bool and value not in TRUTH) or (name in flags.NUMBERS and not value.isdigit()):
        raise misuse(f'invalid value "{value}" for flag -{name}: parse error')
    else:
        options[name] = TRUTH[value] if kind is bool else value


def parse(command, arguments):
    """Return the options and the words that are not flags."""
    known = {
        "server": flags.SERVER,
        "agent": flags.AGENT,
        "etcd-snapshot": flags.SNAPSHOT,
        "secrets-encrypt": flags.SECRETS_ENCRYPT,
    }[command]
    aliases = flags.SNAPSHOT_ALIASES if command == "etcd-snapshot" else flags.ALIASES
    given, words = read_command_line(arguments, known, aliases)
    pairs = [(name, os.environ[key]) for name, key in flags.ENVIRONMENT.items() if name in known and os.getenv(key)]
    for key, value in read_files(dict(given).get("config") or os.getenv("K3S_CONFIG_FILE")):
        if aliases.get(key, key) in known:
            pairs.append((aliases.get(key, key), value))
        elif command == "agent":
            # Only the other commands have their config filtered.
            raise misuse(f"flag provided but not defined: -{key}")
        else:
            log("warning", f"Unknown flag --{key} found in config.yaml, skipping\n")
    options = Options({name: flags.DEFAULTS.get(name, kind()) for name, kind in known.items()})
    for name, value in pairs + given:
        assign(options, name, known[name], value)
    check(options)
    return options, words


def check(options):
    for name in flags.NOT_IMPLEMENTED:
        if options.get(name):
            raise FatalError(f"the k3s stand-in does not implement --{name}")
    for name, choices in flags.CHOICES.items():
        if name in options and options[name] not in choices:
            raise FatalError(f"invalid {name} {options[name]}")
    if "cluster-cidr" in options:
        options["cluster-cidr"] = options["cluster-cidr"] or ["10.42.0.0/16"]
        options["service-cidr"] = options["service-cidr"] or ["10.43.0.0/16"]
    for name in ("cluster-cidr", "service-cidr", "cluster-dns", "node-ip", "node-external-ip"):
        for value in options.get(name, []):
            try:
                ipaddress.ip_network(value, strict=False)
            except ValueError:
                raise FatalError(f"invalid {name} {value}") from None
    if options.get("cluster-dns") == []:
        options["cluster-dns"] = [
            service_address(options, 10, family) for family in range(len(options["service-cidr"]))
        ]


def service_address(options, index, family=0):
    return str(ipaddress.ip_network(options["service-cidr"][family], strict=False)[index])
