from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.controller.yaml_text import mapping


def test_aliases_that_multiply_are_refused():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(KubeError, match="k3s_registries expands to more than 100000 values"):
        mapping("\n".join(["l0: &l0 [a]", *levels]), "k3s_registries")


def test_ordinary_aliases_and_a_long_manifest_pass():
    found = mapping(f"a: &same {{b: 1}}\nc: *same\nitems: [{'[], ' * 110_000}]", "The manifest")
    assert (found["c"], len(found["items"])) == ({"b": "1"}, 110_000)
