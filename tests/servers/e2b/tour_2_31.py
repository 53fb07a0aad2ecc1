"""A program for `e2b` 2.31.0, which has the older routes and checks the form of its key."""

import asyncio
from importlib.metadata import version

from e2b import AsyncSandbox, CommandExitException, PtySize


async def main():
    sandbox = await AsyncSandbox.create(timeout=600, metadata={"a": "1"}, envs={"A": "1"})
    await sandbox.files.write("/workspace/a.txt", "text")
    assert [each.name for each in await sandbox.files.list("/workspace")] == ["a.txt"]
    assert (await sandbox.commands.run("sudo -u root cat a.txt", cwd="/workspace")).stdout == "text"
    (failed,) = await asyncio.gather(sandbox.commands.run("exit $A"), return_exceptions=True)
    assert isinstance(failed, CommandExitException)

    shown = []
    terminal = await sandbox.pty.create(PtySize(rows=24, cols=80), shown.append)
    await sandbox.pty.send_stdin(terminal.pid, b"echo $((6 * 7)); exit\r")
    await terminal.wait()
    assert b"42\r\n" in b"".join(shown)

    await sandbox.pause()
    again = await AsyncSandbox.connect(sandbox.sandbox_id)
    assert await again.files.read("/workspace/a.txt") == "text"
    assert [each.metadata for each in await AsyncSandbox.list().next_items()] == [{"a": "1"}]
    assert await again.kill()
    assert not await again.is_running()


assert version("e2b") == "2.31.0"
asyncio.run(main())
print("done")
