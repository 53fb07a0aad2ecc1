"""Terminals and crowds of processes, started through one gateway and driven through another."""

import asyncio
from contextlib import closing

from goldcage import Action, AsyncClient
from tests.client.processes.support import Screen
from tests.support.waiting import WAIT
from tests.workers.sessions.support import ran, shell


def answered(*answer):
    return lambda lines: lines[-len(answer) - 1 :] == [*answer, ">>>"]


def test_a_repl_is_edited_interrupted_resized_and_attached_again(here, far):
    started = here.start(Action.command(["python3", "-q"]), tty=(60, 20))
    repl = far.process(started.id)
    assert (repl.pid, repl.tty) == (started.pid, True)
    with closing(Screen(repl, 60, 20)) as screen:
        screen.until(answered())
        for key in "kept = 6 * 8\x7f7\r":
            repl.write(key)
        screen.until(answered(">>> kept = 6 * 7"))
        repl.write("import os; os.environ['TERM'], *os.get_terminal_size()\r")
        screen.until(answered("('xterm-256color', 60, 20)"))

        screen.resize(100, 30)
        repl.write("tuple(os.get_terminal_size())\r")
        screen.until(answered("(100, 30)"))

        repl.write("exec('print(\"busy\")\\nwhile True: pass')\r")
        screen.until(lambda lines: lines[-1] == "busy")
        repl.write("\x03")
        screen.until(answered("KeyboardInterrupt"))
    repl.detach()

    with closing(Screen(started, 100, 30)) as screen:
        screen.until(answered("KeyboardInterrupt"))
        started.write("kept\r")
        screen.until(answered("42"))
        started.write("\x1b[A")  # The up arrow.
        screen.until(lambda lines: lines[-2:] == ["42", ">>> kept"])
    repl.write("\x15raise SystemExit(7)\r")
    assert repl.result(WAIT).exit_code == 7


def test_a_full_screen_program_takes_keys_and_redraws_at_a_new_size(here, far):
    def headings(lines):
        return next((line for line in lines if "PID USER" in line), "")

    top = far.process(here.start(Action.command(["top", "-d", "9999"]), tty=(50, 20)).id)
    with closing(Screen(top, 50, 20)) as screen:
        screen.until(lambda lines: headings(lines) and lines[-1] != headings(lines))
        assert screen.lines[0].startswith("top - ")
        assert "COMMAND" not in headings(screen.lines)
        screen.resize(120, 30)
        screen.until(lambda lines: "COMMAND" in headings(lines))
        top.write("h")
        screen.until(lambda lines: "to continue" in lines[-1])
        assert "Help for Interactive Commands" in screen.lines[0]
        top.write("\x03")
    assert top.result(WAIT).status == "succeeded"


def test_fifty_processes_run_at_once_beside_steps(site, here):
    async def talk(process, number):
        await process.write(f"{number}\n")
        await process.close_stdin()
        output = b"".join([chunk.data async for chunk in process.logs(follow=True)])
        return output, (await process.result(WAIT)).exit_code

    async def main():
        async with (
            AsyncClient(site.first.url, key=site.key) as first,
            AsyncClient(site.second.url, key=site.key) as second,
        ):
            near, far = await first.attach(here.id), await second.attach(here.id)
            argv = ["sh", "-c", 'read -r line; echo "$0 got $line"; exit "$0"']
            started = await asyncio.gather(
                *(near.start(Action.command([*argv, str(n)])) for n in range(50))
            )
            running = {process.id: process for process in await far.processes()}
            assert running.keys() == {process.id for process in started}

            pids = " ".join(str(process.pid) for process in started)
            step = await far.run(shell(f"for p in {pids}; do kill -0 $p && echo $p; done"), WAIT)
            assert len(set(step.stdout.split())) == 50
            await far.write("beside", "a file")
            assert await near.read("beside") == b"a file"

            talks = [talk(running[process.id], 100 + n) for n, process in enumerate(started)]
            return await asyncio.gather(*talks)

    assert asyncio.run(main()) == [(b"%d got %d\n" % (n, 100 + n), n) for n in range(50)]
    assert here.processes() == []
    ran(here, shell("rm beside"))
