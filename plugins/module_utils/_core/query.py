"""JMESPath queries on a result. The package is only needed by tasks that have a query."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import KubeError
from .packages import require


class Query:
    """A compiled JMESPath expression, whose errors are raised as KubeError."""

    def __init__(self, text: str) -> None:
        require("jmespath")
        import jmespath
        from jmespath.exceptions import JMESPathError

        try:
            self._compiled = jmespath.compile(text)
        except JMESPathError as error:
            raise KubeError(f"The query is not valid JMESPath: {error}") from error

    def search(self, data: Mapping[str, Any]) -> Any:
        from jmespath.exceptions import JMESPathError

        try:
            return self._compiled.search(data)
        except JMESPathError as error:
            raise KubeError(f"The query cannot be answered: {error}") from error
