"""Tasks written as classes, which other languages can add by name."""

import builtins
from collections.abc import Mapping
from typing import Any, ClassVar

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.names import DEFAULT_QUEUE


class Job:
    """Subclass it with a `type` and a `run` method, in a module that TASK_MODULES lists."""

    type: ClassVar[str]
    queue: ClassVar[str] = DEFAULT_QUEUE

    def __init__(self, name: str = "", params: Mapping[str, Any] | None = None) -> None:
        job_type(builtins.type(self))
        self.name = name
        self.params = {} if params is None else dict(params)

    def run(self) -> Any:
        raise NotImplementedError(f"Give {self.__class__.__name__} a run() method.")

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({self.name!r}, {self.params!r})"


def job_type(cls: type[Job]) -> str:
    # An inherited type would make a worker run the parent class.
    own = vars(cls).get("type")
    if not isinstance(own, str) or not own:
        raise ConfigError(
            f"{cls.__name__} has no type of its own; add a class-level line, such as "
            f'type = "{cls.__name__.removesuffix("Job").lower() or "job"}".'
        )
    return own
