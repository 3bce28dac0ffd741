from typing import Any


def migrate(content: Any) -> Any:
    raise NotImplementedError
