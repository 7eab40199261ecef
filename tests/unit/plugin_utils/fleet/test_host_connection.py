"""What a call of a host's module hides, cleans up and says when it fails."""
# ruff: noqa: SLF001 - the mocks stand for Ansible's private methods

from __future__ import annotations

from unittest.mock import Mock

import pytest
from ansible.errors import AnsibleConnectionFailure

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.plugin_utils._alarm import AlarmTimeout
from ansible_collections.evenkeel.kube.plugins.plugin_utils._ansible_internals import ActionPlugin
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_connection import (
    HostConnection,
    UnreachableError,
)


@pytest.fixture
def action():
    class Action(ActionPlugin):
        _execute_module, _low_level_execute_command, _remove_tmp_path = Mock(), Mock(), Mock()

        def run(self):
            raise NotImplementedError

    action = Action(Mock(), Mock(), Mock(), Mock(), Mock())
    action._connection._play_context.no_log, action._connection._shell.tmpdir = False, "folder"
    return action


def call(action):
    host = HostConnection(action, {}, "s1")
    with host.session(10):
        return host.call("fleet_step", {}, 10)


def test_the_log_is_hidden_only_during_the_call_and_the_temporary_folder_is_deleted(action):
    context = action._connection._play_context
    action._execute_module.side_effect = lambda *_args, **_options: {"answer": f"[{int(context.no_log)}]"}
    assert (call(action), context.no_log) == ([1], False)
    action._remove_tmp_path.assert_called_once_with("folder")


def test_a_frozen_host_is_not_asked_to_delete_its_temporary_folder(action):
    action._execute_module.side_effect = AlarmTimeout
    with pytest.raises(UnreachableError, match="s1 has been silent for 40 seconds"):
        call(action)
    assert (action._remove_tmp_path.called, action._connection._shell.tmpdir) == (False, None)


@pytest.mark.parametrize(("again", "said"), [(AnsibleConnectionFailure("No route"), "No route"), (None, "broke")])
def test_a_hidden_reason_for_a_failed_connection_is_asked_for_again(action, again, said):
    action._execute_module.side_effect = AnsibleConnectionFailure("<error censored due to no log>")
    action._low_level_execute_command.side_effect = again
    with pytest.raises(UnreachableError, match=said):
        call(action)


def test_the_output_of_a_module_that_failed_is_not_shown_if_it_holds_the_answer(action):
    action._execute_module.return_value = {"msg": "Cut short", "module_stdout": '{"answer": "hunter2'}
    with pytest.raises(KubeError, match=r"did not run on s1.*Cut short") as caught:
        call(action)
    assert "hunter2" not in str(caught.value)
