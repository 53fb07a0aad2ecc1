"""Compiles and runs a request's code, until each ending is the program's own doing."""

import glob
import hashlib
from typing import Any

from goldcage import InvalidAction, Result, Status
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.sandbox_fusion import answers, programs
from goldcage_servers.sandbox_fusion.jobs import Jobs
from goldcage_servers.sandbox_fusion.programs import BINARY, Program
from goldcage_servers.sandbox_fusion.request import RunCode
from goldcage_servers.sandbox_fusion.settings import RunCodeSettings

_OWN_DOING = (Status.SUCCEEDED, Status.FAILED, Status.TIMED_OUT, Status.OUT_OF_MEMORY)


class NoVerdict(Exception):
    """The fleet failed the program, which may do better if it is sent again."""


class Judge:
    """Answers one request. The compiler and the program each have a job, and so their limits."""

    def __init__(
        self, gateway: Gateway, settings: RunCodeSettings, jobs: Jobs, asked: RunCode
    ) -> None:
        self._gateway, self._settings, self._jobs, self._asked = gateway, settings, jobs, asked
        self._image = settings.image(asked.language)

    async def answer(self) -> bytes:
        asked, most = self._asked, self._settings.max_output
        if taken := next((name for name in asked.inputs if name in programs.NAMES), None):
            raise InvalidAction(f"{taken!r} is kept for the code; use another name", field="files")
        compiled, step = None, "run"
        options: dict[str, Any] = {
            "cpu_timeout": asked.run_timeout,
            "memory_mb": asked.memory_mb,
            "stdin": asked.stdin,
            "files": asked.inputs,
            "outputs": [glob.escape(name) for name in asked.fetch_files],
        }
        if compiler := programs.COMPILERS.get(asked.language):
            compiled = await self._compile(compiler)
            if compiled.status != Status.SUCCEEDED:
                return await self._gateway.transfer(answers.verdict, compiled, None, (), most)
            binary = await self._gateway.transfer(answers.binary, compiled)
            options |= {"files": asked.inputs | {BINARY: binary}, "modes": {BINARY: "755"}}
            step += f"-{hashlib.sha256(binary).hexdigest()[:16]}"
        runner = programs.RUNNERS[asked.language]
        ran = await self._to_its_end(step, runner, options)
        # Only now, or every loop that prints would leave that much in Redis.
        if answers.lacks_output(ran):
            ran = await self._to_its_end(f"{step}-long", runner, options | {"max_output": most})
        return await self._gateway.transfer(answers.verdict, compiled, ran, asked.fetch_files, most)

    async def _compile(self, compiler: Program) -> Result:
        asked = self._asked
        options = {"cpu_timeout": asked.compile_timeout, "files": asked.inputs, "outputs": [BINARY]}
        if asked.memory_limit_mb > self._settings.memory_mb:
            options["memory_mb"] = asked.memory_limit_mb
        return await self._to_its_end("compile", compiler, options)

    async def _to_its_end(self, step: str, program: Program, options: dict[str, Any]) -> Result:
        """The clock cannot tell a sleeper from a starved program, so a second run looks."""
        seconds = options["cpu_timeout"]
        result = await self._once(step, program, options | {"timeout": 3 * seconds + 1})
        if result.limit == "wall":
            longer = options | {"timeout": 20 * seconds + 10}
            result = await self._once(f"{step}-watched", program, longer, watched=True)
        if result.limit == "wall":
            raise NoVerdict(f"the host was too crowded to finish job {result.job_id}")
        return result

    async def _once(
        self, step: str, program: Program, options: dict[str, Any], *, watched: bool = False
    ) -> Result:
        settings, ours = self._settings, ["timeout", "keep", "max_output"]
        if not options.get("memory_mb"):
            options, ours = options | {"memory_mb": settings.memory_mb}, [*ours, "memory_mb"]
        options = options | {
            "image": self._image,
            "profile": settings.profile,
            "risk": settings.risk,
            "keep": settings.keep,
            "labels": {"via": "run_code"},
            "retries": 2,
            "retry_on": ["lost"],
            # Under gVisor, a system call for each `print` can take a hundred times as long.
            "env": {"PYTHONUNBUFFERED": ""},
        }
        try:
            action = program.action(self._asked.code, options, watched=watched)
            result = await self._jobs.run(step, action, ours)
        except InvalidAction as refusal:
            raise self._in_their_words(refusal, step) from None
        if tool := programs.lacking(result):
            problem = f"{self._image or 'base'!r} has no {tool}"
            raise self._in_their_words(InvalidAction(problem, field="image"), step)
        if result.status == Status.DENIED:
            raise InvalidAction(result.error or "the worker's policy denied it")
        if result.status == Status.CANCELLED:
            raise Problem(409, f"job {result.job_id} was cancelled")
        if result.status not in _OWN_DOING:
            raise NoVerdict(f"job {result.job_id} ended as {result.status}: {result.error}")
        return result

    def _in_their_words(self, refusal: InvalidAction, step: str) -> InvalidAction:
        """Names the field of the request, or the setting, in place of the action's option."""
        names = {
            "timeout": "compile_timeout" if step.startswith("compile") else "run_timeout",
            "memory_mb": "memory_limit_MB",
            "outputs": "fetch_files",
            "image": f"the gateway's [run_code] {self._asked.language}_image",
            "profile": "the gateway's [run_code] profile",
        }
        option, dot, rest = (refusal.field or "").partition(".")
        return InvalidAction(refusal.problem, field=names.get(option, option) + dot + rest)
