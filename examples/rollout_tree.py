"""Searches a tree of rollouts from one prepared state: fork, try a move in each, keep the best.

    python rollout_tree.py

It needs a fleet that has a store, such as `goldcage dev`. docs/snapshots.md explains it.
"""

import asyncio

from goldcage import Action, AsyncClient, AsyncSession

# In real use this is the slow part: cloning, installing, and loading libraries and data.
PREPARE = """
number, goal = 1, 23
open("moves.txt", "w").close()

def play(move):
    global number
    number = eval(f"{number} {move}")
    with open("moves.txt", "a") as moves:
        print(move, file=moves)
    return abs(goal - number)
"""
MOVES = ("+ 5", "* 3", "- 1")  # Here a model would propose them.
WIDTH, DEPTH = 2, 4


async def expand(parent: AsyncSession) -> list[tuple[int, AsyncSession]]:
    """Tries each move in a copy of its own, and gives the copies with their distances."""

    async def play(child: AsyncSession, move: str) -> tuple[int, AsyncSession]:
        result = await child.run(Action.python(f"play({move!r})"))
        return int(result.value), child

    children = await parent.fork(len(MOVES))
    await parent.close()  # Its copies do not need it.
    return await asyncio.gather(*map(play, children, MOVES))


async def main() -> None:
    async with AsyncClient() as cage:
        # Copies inherit `idle`, so any that a crash here leaves behind soon expire.
        root = await cage.session(risk="medium", memory_mb=128, idle=120)
        await root.run(Action.python(PREPARE))

        beam = [root]
        for depth in range(1, DEPTH + 1):
            tried = [each for found in await asyncio.gather(*map(expand, beam)) for each in found]
            tried.sort(key=lambda each: each[0])
            print(f"depth {depth}: {len(tried)} rollouts, the best {tried[0][0]} away")
            beam = [session for _, session in tried[:WIDTH]]
            await asyncio.gather(*(session.close() for _, session in tried[WIDTH:]))
            if tried[0][0] == 0:
                break

        best = await beam[0].snapshot(keep=600)
        await asyncio.gather(*(session.close() for session in beam))

        # Each job starts from a copy of the winner, with its files and its variables.
        checks = [
            Action.shell("paste -sd, moves.txt", snapshot=best.id),
            Action.python("print(number)", snapshot=best.id),
        ]
        moves, number = [result.stdout_text.strip() async for result in cage.map(checks)]
        print(f"{moves} gives {number}")
        await cage.delete_snapshot(best.id)


if __name__ == "__main__":
    asyncio.run(main())
