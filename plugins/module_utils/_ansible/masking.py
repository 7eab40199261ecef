"""Hiding options that mix secrets with ordinary values, such as `env`.

With `no_log`, Ansible would mask each of their values wherever it occurs: every "1" in a result, for `DEBUG: "1"`. So
such an option is left out of `invocation` and syslog as a whole, and Ansible is told only the secrets in it.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from ansible.module_utils.basic import AnsibleModule

from .._core.secrets import HIDDEN, SHORTEST_SECRET


class MaskingModule(AnsibleModule):
    """An AnsibleModule that never shows the values of the options in `sensitive`."""

    def __init__(self, sensitive: Collection[str], **arguments: Any) -> None:
        # Ansible logs the options, or refuses them, while it makes the module.
        self.sensitive = sensitive
        self.params: dict[str, Any] = {}
        super().__init__(**arguments)

    def log(self, msg: str, log_args: Mapping[str, Any] | None = None) -> None:
        """Writes to syslog. Only Ansible's line about the module's options has `log_args`."""
        if log_args:
            log_args = self._without_sensitive(log_args)
            msg = "Invoked with " + " ".join(f"{name}={value}" for name, value in log_args.items())
        super().log(msg, log_args)

    def exit_json(self, **result: Any) -> NoReturn:
        self._register_secrets(result)
        super().exit_json(**result, invocation={"module_args": self._without_sensitive(self.params)})

    def fail_json(self, msg: str, **result: Any) -> NoReturn:
        self._register_secrets(result)
        super().fail_json(msg, **result, invocation={"module_args": self._without_sensitive(self.params)})

    def _without_sensitive(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {**options, **dict.fromkeys(self._given(), HIDDEN)}

    def _given(self) -> dict[str, Any]:
        return {name: self.params[name] for name in self.sensitive if self.params.get(name)}

    def _register_secrets(self, result: Mapping[str, Any]) -> None:
        """Has Ansible mask the passwords, tokens and keys in the sensitive options."""
        given = self._given()
        if not given:
            return
        from .._diagnostics.redaction import secrets_in_data

        # A password that is also part of a node's name, a step or a problem's code must not damage what playbooks read.
        problems = [(one["code"], one["severity"], one["node"]) for one in result.get("problems", ())]
        names = json.dumps([result.get("cluster"), result.get("steps"), problems], default=str)
        secrets = {secret for secret in secrets_in_data(given) if len(secret) >= SHORTEST_SECRET}
        secrets = {secret for secret in secrets if secret not in names}
        try:
            from ansible.module_utils.secrets import register_secrets  # type: ignore[import-not-found]
        except ImportError:
            # Before ansible-core 2.22.
            self.no_log_values.update(secrets)
        else:
            register_secrets(secrets)
