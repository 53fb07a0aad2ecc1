"""Real `goldcage` processes, started and ended by the test."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import WAIT, until


class Process:
    """One `goldcage` command, with its log."""

    def __init__(self, arguments, env, log_path):
        self.log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "goldcage_infra", *map(str, arguments)],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    def events(self, name, **facts):
        """The lines that it has logged with this event, and with these fields."""
        wanted = {"event": name, **facts}.items()
        lines = (line for line in self.log.splitlines(True) if line[0] + line[-2:] == "{}\n")
        return [event for event in map(json.loads, lines) if wanted <= event.items()]

    def wait_for(self, name, **facts):
        """The first line that it logs with this event, and with these fields."""

        def logged():
            ended = self.process.poll() is not None
            found = self.events(name, **facts)
            assert found or not ended, f"it ended without logging {name!r}"
            return found

        try:
            return until(logged, f"the event {name!r}")[0]
        except AssertionError as error:
            self.signal(signal.SIGABRT)  # If it hangs, it logs where each of its threads is.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(WAIT)
            error.add_note(self.log[-20_000:])
            raise

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Asks it to end, and gives its exit code."""
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        try:
            return self.process.wait(WAIT)
        finally:
            self.kill()


class Fleet:
    def __init__(self, url, folder):
        self.url, self.folder = url, Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.processes = []

    def start(self, *arguments, env=None):
        variables = {
            **os.environ,
            "GOLDCAGE_REDIS_URL": self.url,
            "GOLDCAGE_WORKER_GRACE": "0",
            "PYTHONFAULTHANDLER": "1",
            **{name: str(value) for name, value in (env or {}).items()},
        }
        if "GOLDCAGE_HOME" not in (env or {}):  # A test's jobs stay out of the host's audit log.
            for place in ("spool", "archive"):
                variables.setdefault(f"GOLDCAGE_AUDIT_{place.upper()}", f"{self.folder}/{place}")
        log_path = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Process(arguments, variables, log_path))
        return self.processes[-1]

    def start_worker(self, risk="medium", *, env=None, slots=2, **settings):
        """A worker that is ready. `settings` are those of the `[worker]` table."""
        named = {f"GOLDCAGE_WORKER_{name.upper()}": value for name, value in settings.items()}
        worker = self.start("worker", "--risk", risk, "--slots", slots, env=named | (env or {}))
        worker.id = worker.wait_for("worker ready")["id"]
        return worker

    def start_control(self, *arguments, env=None):
        control = self.start("control", *arguments, env=env)
        control.wait_for("control ready")
        return control

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.stop()
