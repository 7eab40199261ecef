"""The README, the docs, the plugins' EXAMPLES and examples/ say nothing that the collection would not take."""

from __future__ import annotations

import ast
import re

import pytest
import yaml

from support import ci_recipes
from support.manual.pages import PAGES, Page
from support.manual.shell import check_console, check_names, check_sh, check_span
from support.manual.yaml_examples import PUBLIC_ROLES, ROLES, check_yaml, plugin
from support.paths import ROOT

CHECKS = {"yaml": check_yaml, "sh": check_sh, "console": check_console, "python": ast.parse}
# What a program prints, and pictures.
NOT_INPUT = ("text", "diff")
EXAMPLES = [
    pytest.param(language, text, id=f"{page}:{line}")
    for page in PAGES
    for line, language, text in page.examples
    if language not in NOT_INPUT
]
SOURCES = {path: ast.parse(path.read_text()) for path in ROOT.glob("plugins/**/*.py")}
TROUBLESHOOTING = Page(ROOT / "docs/troubleshooting.md")


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.mark.parametrize(("language", "text"), EXAMPLES)
def test_example_on_a_page(language, text):
    assert language in CHECKS, f"give the block one of the languages {[*CHECKS, *NOT_INPUT]}"
    CHECKS[language](text)


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("plugins/modules/*.py"), *ROOT.glob("plugins/inventory/*.py")]), ids=name_of
)
def test_examples_of_a_plugin(path):
    text = plugin(path.parent.name, path.stem).EXAMPLES
    # An internal module may have only a comment that names its playbook.
    (check_yaml if yaml.safe_load(text) else check_names)(text)


@pytest.mark.parametrize(
    "path",
    sorted(path for path in ROOT.glob("examples/**/*.yml") if path.parent.name not in ("meta", "defaults", "ci")),
    ids=name_of,
)
def test_file_in_examples(path):
    text = path.read_text()
    check_yaml(f"# molecule.yml\n{text}" if path.name == "molecule.yml" else text)
    check_sh("\n".join(re.findall(r"(?m)^#   (ansible-playbook [^\n\[]*)", text)))


@pytest.mark.parametrize("script", ci_recipes.SCRIPTS)
def test_script_of_a_ci_recipe(script):
    check_sh(script)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_names_set_as_code_exist(page):
    for span in page.spans:
        check_span(span)


def broken_links(page):
    for link in page.links:
        if not link.startswith("https://"):
            path, _hash, anchor = link.partition("#")
            target = page.path.parent / path if path else page.path
            if not target.exists() or (anchor and anchor not in Page(target).anchors):
                yield link


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    assert not list(broken_links(page))


def test_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in Page(ROOT / "README.md").links}
    assert {name_of(path) for path in ROOT.glob("docs/**/*.md")} <= listed


def test_pages_that_messages_name_exist():
    named = {page for path in SOURCES for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named <= set(map(str, PAGES))


@pytest.mark.parametrize("role", PUBLIC_ROLES)
def test_readme_of_a_role_has_all_its_variables(role):
    listed = Page(ROOT / f"roles/{role}/README.md").column("Variable")
    if role == "k3s":
        # It refers to the table of the role kind.
        listed |= {name.replace("kind_", "k3s_") for name in Page(ROOT / "roles/kind/README.md").column("Variable")}
    assert set(ROLES[role]) <= listed


def texts_in(tree):
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def codes_in(tree):
    makers = ("Problem", "warning", "refusal", "_LogPattern", "_shortage")
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") in makers]
    codes = {text for call in calls for text in texts_in(call.args[0])}
    if any(isinstance(call.args[0], ast.Name) for call in calls):
        # Such a file takes codes from the rows of a table.
        rows = [
            [cell for cell in row.elts if isinstance(cell, ast.Constant)]
            for row in ast.walk(tree)
            if isinstance(row, ast.Tuple)
        ]
        texts = [str(row[0].value) for row in rows if row]
        codes |= {text for text in texts if re.fullmatch(r"[a-z]+(_[a-z]+)+", text)}
    return codes


def test_every_problem_code_is_explained():
    unexplained = set().union(*map(codes_in, SOURCES.values())) - TROUBLESHOOTING.column("Code")
    assert not unexplained, f"{TROUBLESHOOTING} has no row for {sorted(unexplained)}"


def test_every_code_that_a_page_lists_is_in_the_source():
    listed = set().union(*(page.column("Code") for page in PAGES))
    assert listed - set().union(*map(texts_in, SOURCES.values())) == set()


def task(module, **options):
    return yaml.safe_dump([{f"evenkeel.kube.{module}": options}])


@pytest.mark.parametrize(
    ("check", "text", "reason"),
    [
        (check_yaml, task("clusters", name="demo"), "no clusters"),
        (check_yaml, task("cluster", name="demo", worker=2), "worker"),
        (check_yaml, task("cluster", name="demo", state="running"), "must be one of"),
        (check_yaml, task("cluster", name="demo", ports=["80:eighty"]), "eighty"),
        (check_yaml, task("snapshot", cluster="demo"), "missing required"),
        (check_yaml, "registries: {mirror: {}}", "mirror"),
        (check_yaml, "- {ansible.builtin.ping: , registers: x}", "unknown keywords"),
        (check_yaml, "- {hosts: all, roles: [{role: evenkeel.kube.kind, kind_workers: few}]}", "few"),
        (check_yaml, "- import_playbook: evenkeel.kube.down", "no playbook"),
        (check_yaml, "all: {hosts: {a: {k3s_chanel: stable}}}", "no variable k3s_chanel"),
        (check_yaml, "all: {hosts: {a: {evenkeel_distribution: k3s, evenkeel_taints: [a]}}}", "taint"),
        (check_sh, "ansible-playbook evenkeel.kube.up -e evenkeel_clusters=a", "nothing reads"),
        (check_sh, "ansible-playbook evenkeel.kube.cluster", "no playbook"),
        (check_sh, "ansible-playbook evenkeel.kube.up --dry-run", "dry-run"),
        (check_sh, "cd x && make tests", "no tests"),
        (check_sh, "echo 'open", "EOF"),
        (check_console, "$ tests/lab/walk", "no file"),
        (check_span, "kind_worker", "nothing has the name"),
    ],
)
def test_a_wrong_example_is_caught(check, text, reason):
    with pytest.raises(AssertionError, match=reason):
        check(text)


def test_a_wrong_link_is_caught(tmp_path):
    (tmp_path / "a.md").write_text("# `One`, two\n[a](#one-two) [b](#three) [c](b.md) [d](a.md#one-two)\n")
    assert list(broken_links(Page(tmp_path / "a.md"))) == ["#three", "b.md"]
