"""Checking commands, and the names that the text sets as code. Each check asserts."""

from __future__ import annotations

import re
import shlex
import subprocess
from pathlib import PurePath

from ansible.cli.playbook import PlaybookCLI
from ansible.parsing.splitter import parse_kv

from support.manual.yaml_examples import (
    PLAYBOOKS,
    PREFIX,
    ROLES,
    VARIABLE,
    check_playbook_name,
    check_variables,
    words_in,
)
from support.paths import ROOT

MAKEFILE = (ROOT / "Makefile").read_text()
_NAMES = {"all", *PLAYBOOKS, *ROLES, *(path.stem for path in ROOT.glob("plugins/*/*.py"))}
_OF_K3S_ANSIBLE = ("k3s_server_location",)
_IN_CHECKOUT = re.compile(r"(?<![\w/.$-])(?:tests|examples|docs|plugins|roles|playbooks|\.github|\.ci)/[\w./*-]*")


def check_make(arguments):
    for argument in arguments:
        name, assigned, _value = argument.partition("=")
        pattern = rf"\$\({name}\b" if assigned else rf"(?m)^{name}:"
        assert name.startswith("-") or re.search(pattern, MAKEFILE), f"the Makefile has no {name}"


def check_ansible_playbook(words):
    cli = PlaybookCLI(words)
    cli.init_parser()
    options, unknown = cli.parser.parse_known_args(words[1:])
    assert not unknown, unknown
    for playbook in options.args:
        if playbook.startswith(PREFIX):
            check_playbook_name(playbook)
    for text in options.extra_vars:
        given = parse_kv(text)
        assert all(map(VARIABLE.fullmatch, given)), f"not all variables of the collection: {text}"
        check_variables(given)


def check_names(text):
    for path in _IN_CHECKOUT.findall(text):
        # A part in capitals stands for any name.
        pattern = re.sub(r"\b[A-Z]{3,}\b(?!\.md)", "*", str(PurePath(path.rstrip("."))))
        assert path.startswith("tests/output") or any(ROOT.glob(pattern)), f"no file {path}"
    for name in re.findall(r"evenkeel\.kube\.([a-z]\w*)", text):
        assert name in _NAMES, f"the collection has no {name}"
    for name in re.findall(r"\b(?:EVENKEEL|LAB)_\w*[A-Z0-9]\b", text):
        assert name in MAKEFILE or name in words_in("plugins", "playbooks", "molecule", "tests"), (
            f"nothing reads {name}"
        )


def check_span(text):
    check_names(text)
    if text.startswith("make "):
        check_make(shlex.split(text)[1:])
    if (found := VARIABLE.match(text)) and text[found.end() :][:1] in ("", ":", ".", "="):
        # The inventory plugin puts the prefix before each of a node's keys.
        names = {found[0], found[0].removeprefix("evenkeel_node_")}
        assert names & words_in("roles", "playbooks", "plugins") or found[0] in _OF_K3S_ANSIBLE, (
            f"nothing has the name {found[0]}"
        )


def check_sh(text):
    parsed = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True, check=False)
    assert not parsed.returncode, parsed.stderr
    check_names(text)
    for line in text.replace("\\\n", " ").splitlines():
        for command in re.split(r" (?:&&|\|\|?) |; ", line.partition(" #")[0]):
            words = shlex.split(command, comments=True)
            if "make" in words:
                check_make(words[words.index("make") + 1 :])
            if "ansible-playbook" in words:
                check_ansible_playbook(words[words.index("ansible-playbook") :])


def check_console(text):
    check_sh("\n".join(re.findall(r"(?m)^[$#] (.*)", text)))
