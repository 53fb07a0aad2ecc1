"""Groups a Dockerfile's instructions into stages, and finds those that its target needs."""

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from goldcage_core.contract.builds import Recipe
from goldcage_core.dockerfile import instructions
from goldcage_core.dockerfile.references import Reference
from goldcage_core.dockerfile.syntax import Instruction, blaming, parse
from goldcage_core.dockerfile.variables import expand
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import nearest, quote

MAX_STAGES = 50
MAX_VARIABLES, MAX_VARIABLES_LENGTH = 1000, 512 << 10
"""Of the variables that a step sees, together."""
ARCHITECTURE = "arm64" if platform.machine().lower() in ("aarch64", "arm64") else "amd64"

_STAGE_NAME = re.compile(r"[a-z][a-z0-9_.-]*")

Source = Reference | int | None
"""Where files come from: an image, the number of an earlier stage, or `scratch`."""


@dataclass
class Stage:
    """A FROM and the steps up to the next."""

    number: int
    opening: Instruction
    name: str | None
    parent: Source
    platform: str | None
    steps: list[Instruction] = field(default_factory=list)
    copied_from: dict[int, Source] = field(default_factory=dict)
    """What each `COPY --from` means, by its line."""

    @property
    def sources(self) -> list[tuple[int, Source]]:
        """All that it takes files from, each with the line that says so."""
        return [(self.opening.line, self.parent), *self.copied_from.items()]


@dataclass(frozen=True)
class Plan:
    """What a build must do."""

    stages: list[Stage]
    """Those that the target needs, in order. It is the last."""
    arguments: Mapping[str, str]
    """What an ARG with no value of its own takes, if the caller gave none."""


def plan(recipe: Recipe) -> Plan:
    """Raises `InvalidAction`, naming the line, if the Dockerfile cannot be built as written."""
    arguments = _platform_arguments()
    stages: list[Stage] = []
    for step in parse(recipe.dockerfile):
        with blaming(step.line):
            instructions.validate(step)
            if step.keyword == "FROM":
                stages.append(_open(step, stages, arguments))
            elif stages:
                _add(step, stages, arguments)
            elif step.keyword == "ARG":
                _declare(step, arguments, recipe.build_args)
            else:
                raise ValueError(f"{step.keyword} comes before any FROM; start with FROM base")
    if not stages:
        raise InvalidAction("it has no FROM; start with FROM base", field="dockerfile")
    needed = {_target(stages, recipe.target)}
    for stage in reversed(stages):
        if stage.number in needed:
            needed |= {source for _, source in stage.sources if isinstance(source, int)}
    return Plan([stage for stage in stages if stage.number in needed], arguments)


def check_variables(*tables: Mapping[str, str]) -> None:
    size = sum(len(name) + len(value) for table in tables for name, value in table.items())
    if size > MAX_VARIABLES_LENGTH or sum(map(len, tables)) > MAX_VARIABLES:
        raise ValueError(
            f"there are over {MAX_VARIABLES:,} variables, or over {MAX_VARIABLES_LENGTH >> 10} KiB "
            "of them; put some in files"
        )


def _platform_arguments() -> dict[str, str]:
    values = {"PLATFORM": f"linux/{ARCHITECTURE}", "OS": "linux", "ARCH": ARCHITECTURE}
    return {side + name: values[name] for side in ("BUILD", "TARGET") for name in values}


def _declare(step: Instruction, arguments: dict[str, str], given: Mapping[str, str]) -> None:
    for name, default in instructions.assignments(step):
        if name in given:
            arguments[name] = given[name]
        elif default is not None:
            arguments[name] = expand(default, arguments.get, step.escape)
    check_variables(arguments)


def _open(step: Instruction, earlier: list[Stage], arguments: Mapping[str, str]) -> Stage:
    if len(earlier) == MAX_STAGES:
        raise ValueError(f"there are over {MAX_STAGES} stages; join some")
    image, *rest = step.words
    name = rest[1].lower() if len(rest) == 2 and rest[0].upper() == "AS" else None
    if rest and not _STAGE_NAME.fullmatch(name or ""):
        raise ValueError("write it like FROM base, or FROM base AS name")
    if name and any(stage.name == name for stage in earlier):
        raise ValueError(f"an earlier stage is also called {quote(name)}; rename one")
    parent = _source(expand(image, arguments.get, step.escape), earlier)
    wanted = expand(step.flag("platform") or "", arguments.get, step.escape)
    return Stage(len(earlier), step, name, parent, wanted or None)


def _add(step: Instruction, stages: list[Stage], arguments: Mapping[str, str]) -> None:
    *earlier, stage = stages
    stage.steps.append(step)
    if (origin := step.flag("from")) is None:
        return
    origin = expand(origin, arguments.get, step.escape)
    numbered = re.fullmatch("[0-9]{1,9}", origin)
    if origin.lower() == stage.name or (numbered and int(origin) >= stage.number):
        raise ValueError(f"{quote(origin)} is not an earlier stage; move that stage up")
    stage.copied_from[step.line] = int(origin) if numbered else _source(origin, earlier)


def _source(text: str, earlier: list[Stage]) -> Source:
    for stage in earlier:
        if stage.name == text.lower():
            return stage.number
    return None if text == "scratch" else Reference.parse(text)


def _target(stages: list[Stage], target: str | None) -> int:
    if target is None:
        return stages[-1].number
    numbers = {stage.name: stage.number for stage in stages if stage.name}
    if target.lower() not in numbers:
        problem = f"no stage is called {quote(target)}; {nearest(target, numbers)}"
        raise InvalidAction(problem, field="target")
    return numbers[target.lower()]
