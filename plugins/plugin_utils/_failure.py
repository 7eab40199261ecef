"""Fails a task so that Ansible prints the reason once, however many hosts fail with it."""

from __future__ import annotations

from ansible.errors import AnsibleActionFail, AnsibleError
from ansible.playbook.task import Task


class TaskFailure(AnsibleActionFail):
    """Ansible prints `summary` for each host. It prints an error's help text with the error, and no error twice."""

    def __init__(self, task: Task, summary: str, reason: str) -> None:
        super().__init__(summary)
        # AnsibleActionFail, which alone keeps the summary as the result's msg, takes no help text.
        # With the task as its place, the error is shown as one with Ansible's own "Task failed".
        AnsibleError.__init__(self, summary, obj=task.get_ds(), help_text=reason)
