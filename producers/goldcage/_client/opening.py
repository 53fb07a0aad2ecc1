"""What an async call gives when its value may be had by `await` or by `async with`."""

from collections.abc import Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

T = TypeVar("T", bound=AbstractAsyncContextManager[Any])


class Opening(Coroutine[Any, Any, T]):
    """A coroutine that gives a session or a watcher, and that `async with` takes too."""

    def __init__(self, coming: Coroutine[Any, Any, T]) -> None:
        self._coming = coming

    def __await__(self) -> Generator[Any, Any, T]:
        return self._coming.__await__()

    def send(self, value: Any) -> Any:
        return self._coming.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coming.throw(*error)

    def close(self) -> None:
        self._coming.close()

    async def __aenter__(self) -> T:
        self._opened = await self._coming
        return self._opened

    async def __aexit__(self, *error: Any) -> None:
        await self._opened.__aexit__(*error)
