"""A script behaves as it does under plain python3 or bash. The host's own are the reference."""

import pytest

from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import on_the_host, printed

ARGS = ["two words", "", "-x", "é'\"$HOME"]
STDIN = b"first\nsecond\n"

PYTHON = {
    "main module": """
        import inspect, os, pickle, signal, sys, threading
        class Own: pass
        main = sys.modules["__main__"]
        print(__name__, __package__, __spec__, type(__loader__).__name__, vars(main) is globals())
        print(sys.argv[1:], sys.argv[0] == __file__, sys.orig_argv[-1], len(inspect.stack()))
        print(inspect.getsource(Own), type(pickle.loads(pickle.dumps(Own()))))
        print(os.listdir(), sys.flags.safe_path, sys.flags.no_site, sys.exc_info())
        print([signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)])
        print(signal.pthread_sigmask(0, []), threading.active_count(), threading.main_thread().name)
        for stream in sys.stdin, sys.stdout, sys.stderr:
            print(stream.encoding, stream.errors, stream.isatty())
        print(input(), sys.stdin.buffer.closed)
    """,
    "shutdown": """
        import atexit, threading, time
        class Last:
            def __del__(self): print("finalised")
        last = Last()
        atexit.register(print, "at exit")
        def late():
            threading.main_thread().join()
            print("thread")
        threading.Thread(target=late).start()
        raise SystemExit("a message")
    """,
    "interrupt": "import os, signal, time; os.kill(os.getpid(), signal.SIGINT); time.sleep(99)",
    "terminate": "import os, time; print('so far'); os.kill(os.getpid(), 15); time.sleep(99)",
    "crash": "import ctypes; print('so far'); ctypes.string_at(0)",
    "syntax error": "print('never')\nif:",
    "processes": """
        import multiprocessing, os, subprocess, sys
        from multiprocessing import shared_memory
        def square(n): return n * n
        if __name__ == "__main__":
            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(square, range(4)))
            block = shared_memory.SharedMemory(create=True, size=10)
            block.close(), block.unlink()
            print(subprocess.check_output([sys.executable, "-Sc", "print(1)"]))
    """,
    "system": """
        import asyncio, fcntl, mmap, os, socket, sqlite3, tempfile, time
        async def echo():
            async def answer(reader, writer):
                writer.write(await reader.readline())
                writer.close()
            async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
                port = server.sockets[0].getsockname()[1]
                reader, writer = await asyncio.open_connection("localhost", port)
                writer.write(b"hello\\n")
                print(await reader.read())
        asyncio.run(echo())
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            server.bind("socket"), server.listen(), client.connect("socket")
        with sqlite3.connect("db") as db:
            print(db.execute("pragma journal_mode=wal").fetchone())
            db.execute("create table t(a)")
        with tempfile.TemporaryFile() as file:
            file.write(b"mapped"), file.flush(), fcntl.flock(file, fcntl.LOCK_EX)
            print(mmap.mmap(file.fileno(), 0)[:])
        leader, follower = os.openpty()
        os.write(leader, b"typed\\n")
        print(os.read(follower, 99), os.isatty(follower))
    """,
}
SHELL = {
    "arguments and streams": """
        printf '[%s]' "$@"; echo "${#4}"
        read -r line; echo "$line"; cat; cat /dev/stdin
        echo one >/dev/stdout; echo two >/dev/stderr; echo three | tee /dev/stderr >/dev/null
        diff <(echo a) <(echo a) && cat <<<"here"
        trap 'echo leaving' EXIT
        exit 300
    """,
    # `trap` comes late: after it bash catches SIGTERM, so a child can lose one before its exec.
    "signals": """
        yes | head -1; echo "${PIPESTATUS[@]}"
        sleep 99 & kill $!; wait $!; echo $?
        trap -p
        kill -TERM $$
    """,
    "files": """
        mkdir -p a/b && echo 'echo ran' >a/b/run && chmod +x a/b/run && a/b/run
        ln -s a/b/run soft; ln a/b/run hard; mkfifo fifo; echo piped >fifo & cat fifo
        stat -c '%s %h' hard; mv a "$HOME/moved"; cp -r "$HOME/moved" back; ls -1F . back/b
        head -c 4 /dev/urandom | wc -c
    """,
}


@shows(Feature.SCRIPTS)
@pytest.mark.parametrize(
    ("kind", "source"),
    [pytest.param("python", source, id=name) for name, source in PYTHON.items()]
    + [pytest.param("shell", source, id=f"shell {name}") for name, source in SHELL.items()],
)
def test_it_ends_as_on_the_host(run, kind, source, tmp_path):
    code, stdout, stderr = on_the_host(kind, source, tmp_path, ARGS, STDIN)
    result = getattr(run, kind)(source, args=ARGS, stdin=STDIN)
    assert (result.exit_code, result.stdout_text) == (code, stdout.decode()), result.stderr_text
    assert result.stderr.splitlines()[-1:] == stderr.splitlines()[-1:]
    assert result.status == ("failed" if code else "succeeded")


@shows(Feature.SCRIPTS)
def test_a_traceback_shows_the_scripts_lines_and_none_of_ours(run):
    result = run.python("def fail():\n    raise ValueError('no')\nfail()\n")
    lines = [line.strip() for line in result.stderr_text.splitlines() if line.strip(" ~^")]
    assert result.exit_code == 1
    assert [line.rpartition('", ')[2] for line in lines] == [
        "Traceback (most recent call last):",
        "line 3, in <module>",
        "fail()",
        "line 2, in fail",
        "raise ValueError('no')",
        "ValueError: no",
    ]


@shows(Feature.SCRIPTS)
def test_a_script_is_decoded_as_python_decodes_it(run):
    source = "# coding: latin-1\r\nprint('é')\r\n".encode("latin-1")
    assert printed(run.python(source)) == "é\n"


@shows(Feature.SCRIPTS)
def test_the_working_directory_is_on_the_path_and_holds_only_the_inputs(run):
    script = """
        import os, sys
        print(sorted(os.listdir()), [name for name in sys.modules if "goldcage" in name])
        import main, script, random, pkg.inner
        print(main.X, script.X, random.X, pkg.inner.X)
    """
    files = dict.fromkeys(["main.py", "script.py", "random.py", "pkg/inner.py"], "X = 1")
    assert printed(run.python(script, files=files)) == (
        "['main.py', 'pkg', 'random.py', 'script.py'] []\n1 1 1 1\n"
    )


@shows(Feature.SCRIPTS)
def test_variables_that_python_reads_as_it_starts_take_effect(run):
    script = """
        import os, sys, time, extra
        print(sys.flags.hash_randomization, time.strftime("%H", time.localtime(0)))
        print(os.environ["PYTHONPATH"], sys.argv[1:], os.getcwd() in sys.path)
    """
    env = {"PYTHONHASHSEED": "0", "TZ": "XXX-9", "PYTHONPATH": "lib"}
    result = run.python(script, env=env, args=["a"], files={"lib/extra.py": ""})
    assert printed(result) == "0 09\nlib ['a'] True\n"


@shows(Feature.SCRIPTS)
def test_variables_reach_the_script_and_its_children(run):
    script = "import os; print(os.environ['WORD']); os.system('echo \"$WORD\"')"
    assert printed(run.python(script, env={"WORD": "a=é\nb"})) == "a=é\nb\n" * 2


@shows(Feature.SCRIPTS)
def test_a_missing_command_exits_127(run):
    result = run.command(["no-such-program", "x"])
    assert (result.status, result.exit_code) == ("failed", 127)
    assert result.stderr == b"no-such-program: command not found\n"


@shows(Feature.SCRIPTS)
def test_a_file_that_is_not_executable_exits_126(run):
    result = run.command(["./data.txt"], files={"data.txt": "text"})
    assert (result.exit_code, result.stderr) == (126, b"./data.txt: Permission denied\n")


@shows(Feature.SCRIPTS)
@pytest.mark.parametrize("started", ["ahead", "by a shell"])
def test_what_a_contest_solution_does_works(run, started):
    script = """if True:
        import functools, os, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(7)[1]))
        held = [os.dup(1) for _ in range(2000)]
        resource.setrlimit(resource.RLIMIT_STACK, (-1, -1))
        sys.setrecursionlimit(10**6)
        @functools.cache
        def depth(n):
            return n and depth(n - 1) + 1
        print(depth(int(os.read(0, os.fstat(0).st_size))))
    """
    if started == "ahead":
        result = run.python(script, stdin="100000")
    else:
        result = run.shell("python3 solution.py", files={"solution.py": script}, stdin="100000")
    assert printed(result) == "100000\n"
