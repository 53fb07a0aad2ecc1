"""Drives the real command line, in a GOLDCAGE_HOME of the test's own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress

from goldcage import Client
from goldcage_core.config.settings import Settings
from tests.support.environment import CHOSEN_RUNSC

PIPE = subprocess.PIPE


class Cli:
    def __init__(self, folder, **env):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        for part in ("bin", "images"):
            (self.home / part).symlink_to(Settings.load().home / part)
        foreign = ("GOLDCAGE_", "SUDO_", "OTEL_")
        self.env = {name: text for name, text in os.environ.items() if not name.startswith(foreign)}
        self.env |= {name: os.environ[name] for name in os.environ.keys() & {CHOSEN_RUNSC}}
        self.env |= {
            "GOLDCAGE_HOME": str(self.home),
            "GOLDCAGE_CONFIG": os.devnull,
            "GOLDCAGE_WORKER_WARM": "0",
            "GOLDCAGE_GATEWAY_PORT": "0",
            **env,
        }
        self.program = [sys.executable, "-P", "-m", "goldcage_infra"]

    @contextmanager
    def start(self, *arguments, program=None, env=None, **options):
        """The running command. It is stopped on the way out."""
        defaults = {"stdin": subprocess.DEVNULL, "stdout": PIPE, "stderr": PIPE, "cwd": self.folder}
        argv = [*(program or self.program), *arguments]
        with subprocess.Popen(argv, env=self.env | (env or {}), **defaults | options) as process:
            try:
                yield process
            finally:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(60)
                process.kill()

    def __call__(self, *arguments, code=0, input=None, **options):
        if input is not None:
            options["stdin"] = PIPE
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(input)
        assert process.returncode == code, stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refusal(self, *arguments, code=1, **options):
        """The one line with which the command fails."""
        done = self(*arguments, code=code, **options)
        (line,) = done.stderr.decode().splitlines()
        assert line.startswith("goldcage: ")
        assert done.stdout == b""
        return line

    @contextmanager
    def dev(self, **options):
        log = self.folder / "dev.log"
        with log.open("ab") as file, self.start("dev", stderr=file, **options) as process:
            assert process.stdout.readline().startswith(b"Ready"), log.read_text()
            self.link = process.stdout.readline().decode().split()[-1]
            self.gateway, self.operator_key = self.link.split("/console#key=")
            self.url = json.loads((self.home / "dev.json").read_text())["redis_url"]
            yield process

    def client(self, **options):
        return Client(self.url, **options)
