"""Guards the tools of deepagents' that take what is left of a cut output for all that there is."""

import inspect
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

_TOO_MUCH = "Error: too much was found to return it all. Narrow the path or the pattern."


def whole(tool: Callable[..., Any], result: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a backend's method, so that it gives an error as its `result` if output was cut."""

    def call(backend: Any, *arguments: Any, **options: Any) -> Any:
        found = tool(watched := _watched(backend), *arguments, **options)
        return result(error=_TOO_MUCH) if watched.was_cut else found

    async def acall(backend: Any, *arguments: Any, **options: Any) -> Any:
        found = await tool(watched := _watched(backend), *arguments, **options)
        return result(error=_TOO_MUCH) if watched.was_cut else found

    return wraps(tool)(acall if inspect.iscoroutinefunction(tool) else call)


def _watched(backend: Any) -> Any:
    watched = copy(backend)  # Other tools may be running on the backend itself.
    watched.was_cut = False
    return watched
