from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, Problem


@pytest.mark.parametrize(
    ("quoted", "shown"),
    [
        (
            "[\x1b[0;1;31mFAILED\x1b[0m] Failed to start \x1b[0;1;39mkubelet\x1b[0m.\r\n",
            "[FAILED] Failed to start kubelet.\n",
        ),
        ("\x1b]8;;file:///etc/k3s.service\x1b\\k3s.service\x1b]8;;\a failed", "k3s.service failed"),
        ("\x1b[?25l10%\r\x1b[K20%\x1b[?25h", "10%\n20%"),
        ("\x1bM\x1b(Bdone\0\b", "done"),
        ("cut off in \x1b[0;", "cut off in "),
        ("a\ttab, [0m and naïve 名前\nstay", "a\ttab, [0m and naïve 名前\nstay"),
    ],
)
def test_errors_and_problems_hold_no_escapes(quoted, shown):
    assert str(KubeError(quoted)) == shown
    assert Problem("step_failed", quoted, "").message == shown
