"""A build as it is asked for, and its stored form, which is a job. Only this knows that form.

The job is a shell action of root's, which the record's `op` marks and no shell ever runs:

    script   the Dockerfile
    args     NAME [--target=STAGE] [--no-cache] [--build-arg=NAME=VALUE ...]
    stdin    the context, as a tar archive
    value    in its result: the `ImageInfo`, as JSON

None of this may change, as clients and workers of other releases write and read it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self, TypedDict

from pydantic import BaseModel, Field, StrictBool, ValidationError

from goldcage_core.contract.action import Action
from goldcage_core.contract.builds import Recipe
from goldcage_core.contract.images import ImageInfo, image_name
from goldcage_core.contract.options import Options
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Status
from goldcage_core.errors import BuildError, InvalidAction
from goldcage_core.explain import explain, nearest, quote

OP = "build"
TAIL_LINES, TAIL_BYTES = 30, 4096

_REFERENCE = re.compile(r"[A-Za-z0-9\[][A-Za-z0-9_.:/@+\[\]-]{0,511}")


class BuildOptions(TypedDict, total=False):
    """The options of a build's job. They mean what they do for an action."""

    profile: str | None
    risk: str | None
    timeout: float
    memory_mb: int
    cpus: float
    disk_mb: int
    max_processes: int
    max_output: int
    key: str | None
    keep: float
    labels: Mapping[str, str] | Sequence[str]
    queue_timeout: float | None
    webhook: str | None


OPTIONS = tuple(BuildOptions.__annotations__)


class Build(BaseModel):
    """What to build, apart from its context. The gateway's JSON has these names."""

    model_config = Options.model_config

    name: str
    dockerfile: str | None = Field(default=None, repr=False)
    source: str | None = None
    build_args: dict[Annotated[str, Field(pattern=r"^[^=\s]+$")], str] = Field(
        default={}, max_length=1000, repr=False
    )
    target: str | None = Field(default=None, min_length=1, max_length=128)
    cache: StrictBool = True

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks its own among `given`, or raises `InvalidAction`. None stands for the default."""
        known = (*cls.model_fields, "context", *OPTIONS)
        for name in given:
            if name not in known:
                hint = nearest(name, known)
                raise InvalidAction(f"{quote(name)} is not an option of a build; {hint}")
        try:
            build = cls.model_validate(
                {name: given[name] for name in cls.model_fields if given.get(name) is not None}
            )
        except ValidationError as error:
            field, problem = explain(error, known)
            raise InvalidAction(problem, field=field) from None
        image_name(build.name)
        if (build.dockerfile is None) == (build.source is None):
            raise InvalidAction("give a build either a Dockerfile or a source")
        if build.source is not None and not _REFERENCE.fullmatch(build.source):
            problem = "is not an image's reference, such as registry.example/team/app:1.2"
            raise InvalidAction(f"{quote(build.source)} {problem}", field="source")
        if build.source and given.get("context") is not None:
            raise InvalidAction("a source is taken as it is; leave context out", field="context")
        return build

    def recipe(self) -> Recipe:
        text = f"FROM {self.source}\n" if self.dockerfile is None else self.dockerfile
        return Recipe(
            dockerfile=text,
            build_args=self.build_args,
            target=self.target,
            cache=self.cache,
        )

    def as_action(self, context: object, given: Mapping[str, Any]) -> Action:
        """Makes the action that the policy judges and the ledger stores."""
        args = [self.name, *(f"--build-arg={k}={v}" for k, v in sorted(self.build_args.items()))]
        args += [f"--target={self.target}"] * bool(self.target) + ["--no-cache"] * (not self.cache)
        options: Any = {name: given[name] for name in OPTIONS if name in given}
        options |= {"args": args, "stdin": context, "user": "root"}
        try:
            return Action.shell(self.recipe().dockerfile, **options)
        except InvalidAction as error:
            ours = {"stdin": "context", "args": "build_args", "shell": "dockerfile"}
            field = ours.get((error.field or "").partition(".")[0], error.field)
            raise InvalidAction(error.problem, field=field) from None


def read(args: Sequence[str], script: bytes) -> tuple[str, Recipe]:
    """Reads the image's name and its recipe back. Raises ValueError if the job is no build."""
    name, *flags = args
    target, cache, build_args = None, True, {}
    for flag in flags:
        match flag.split("=", 2):
            case ["--build-arg", argument, value]:
                build_args[argument] = value
            case ["--target", *_]:
                target = flag.partition("=")[2]
            case ["--no-cache"]:
                cache = False
            case _:
                raise ValueError("not a build")
    recipe = Recipe(dockerfile=script.decode(), build_args=build_args, target=target, cache=cache)
    return image_name(name), recipe


def answer(result: Result) -> ImageInfo:
    """Reads the image from its job's result, or raises why there is none."""
    if result.status == Status.SUCCEEDED and result.value:
        return ImageInfo.model_validate_json(result.value)
    lines = result.stdout[-TAIL_BYTES:].decode(errors="replace").splitlines()[-TAIL_LINES:]
    why = ": ".join(filter(None, [f"build {result.job_id} ended {result.status}", result.error]))
    raise BuildError(why, result.job_id, status=result.status, log="\n".join(lines))
