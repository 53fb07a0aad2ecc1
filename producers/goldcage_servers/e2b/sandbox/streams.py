"""What the answers that stream have in common."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def with_ticks(
    source: AsyncGenerator[T, None], seconds: float
) -> AsyncGenerator[T | None, None]:
    """Yields what `source` does, and None after each `seconds` of its silence."""

    async def following() -> list[T]:
        async for each in source:
            return [each]
        return []

    coming = asyncio.create_task(following())
    try:
        while True:
            if not (await asyncio.wait([coming], timeout=seconds))[0]:
                yield None
            elif found := coming.result():
                yield found[0]
                coming = asyncio.create_task(following())
            else:
                return
    finally:
        coming.cancel()
        with suppress(Exception, asyncio.CancelledError):
            await coming
        await source.aclose()
