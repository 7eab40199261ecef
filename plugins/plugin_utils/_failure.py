"""Fails a task so that Ansible prints the reason once, however many hosts fail with it."""

from __future__ import annotations

from ansible.errors import AnsibleActionFail, AnsibleError


def failure(summary: str, reason: str) -> AnsibleError:
    """Returns the error to raise. Ansible prints no error twice, and prints the result's msg for each host."""
    error = AnsibleError(f"{reason}\n{summary}")
    # The cause becomes msg. Ansible leaves it out of the error's text, because that ends with it already.
    error.__cause__ = AnsibleActionFail(summary)
    return error
