"""Builds a root file system from a Dockerfile, stage by stage."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from goldcage_core.contract.builds import Recipe
from goldcage_core.dockerfile import instructions
from goldcage_core.dockerfile.references import Reference
from goldcage_core.dockerfile.stages import ARCHITECTURE, Source, Stage, check_variables, plan
from goldcage_core.dockerfile.syntax import Instruction
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.explain import quote
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.builds import archives, file_steps
from goldcage_workers.builds.running import Runner
from goldcage_workers.builds.site import BuildFailed, BuildSite, Built
from goldcage_workers.builds.sources import Sources
from goldcage_workers.builds.state import State
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.images.files import furnish

_SHOWN = 300


def build(recipe: Recipe, context: Path | None, site: BuildSite) -> Built:
    """Builds a recipe, whose context is a tar archive. Raises `BuildFailed`, naming the line."""
    try:
        building = _Build(recipe, context, site)
    except InvalidAction as error:
        raise BuildFailed(error.problem) from None
    return building.run()


class _Build:
    def __init__(self, recipe: Recipe, context: Path | None, site: BuildSite) -> None:
        self._recipe, self._context, self._site = recipe, context, site
        self._plan = plan(recipe)
        stages = self._plan.stages
        steps = [step for stage in stages for step in (stage.opening, *stage.steps)]
        self._places = {step.line: f"{at}/{len(steps)}" for at, step in enumerate(steps, 1)}
        self._workspace = Workspace(site.folder, site.check)
        self._sources = Sources(
            site, self._workspace, runs=any(step.keyword == "RUN" for step in steps)
        )
        self._context_tree: Path | None = None
        self._finished: dict[int, State] = {}

    def run(self) -> Built:
        for stage in self._plan.stages:
            self._look_ahead(stage)
        for stage in self._plan.stages:
            state = self._finished[stage.number] = self._build(stage)
        with _blaming(stage.opening.line):
            furnish(state.rootfs)
        return Built(rootfs=state.rootfs, env=state.env, user=state.user, workdir=state.workdir)

    def _look_ahead(self, stage: Stage) -> None:
        """Finds the stage's images, so that a wrong name fails the build before anything runs."""
        ours = f"linux/{ARCHITECTURE}"
        wanted = (stage.platform or ours).replace("x86_64", "amd64").replace("aarch64", "arm64")
        with _blaming(stage.opening.line):
            if wanted.split("/")[:2] not in (ours.split("/"), [ARCHITECTURE], ["linux"]):
                raise ValueError(f"this worker builds only for {ours}; leave --platform out")
        for line, source in stage.sources:
            if isinstance(source, Reference):
                with _blaming(line):
                    self._sources.find(source)

    def _build(self, stage: Stage) -> State:
        with self._step(stage.opening):
            if isinstance(stage.parent, int):
                state = self._finished[stage.parent].fork(self._workspace)
            else:
                state = self._sources.start(stage.parent)
        empty = self._sources.empty_image
        with Runner(self._site, state, self._workspace, empty, cache=self._recipe.cache) as runner:
            for step in stage.steps:
                with self._step(step):
                    self._take(step, stage, state, runner)
        return state

    def _take(self, step: Instruction, stage: Stage, state: State, runner: Runner) -> None:
        match step.keyword:
            case "RUN":
                for word in instructions.cache_folders(step):
                    folder = state.absolute(state.expand(word, step))
                    file_steps.make_folder(folder, state, self._workspace)
                runner.run(step)
            case "COPY" | "ADD":
                origin = self._context_files
                if step.line in stage.copied_from:
                    origin = partial(self._files_of, stage.copied_from[step.line])
                file_steps.copy(step, state, origin, self._workspace)
            case "ENV":
                state.env |= {
                    _name(state.expand(name, step)): state.expand(value or "", step)
                    for name, value in instructions.assignments(step)
                }
            case "ARG":
                for name, default in instructions.assignments(step):
                    self._declare(_name(name), default, step, state)
            case "WORKDIR":
                state.workdir = state.absolute(state.expand(step.text, step))
                file_steps.make_folder(state.workdir, state, self._workspace)
            case "USER":
                state.user = state.expand(step.text, step) or None
            case "SHELL":
                state.shell = tuple(step.array or ())
        check_variables(state.env, state.arguments)

    def _declare(self, name: str, default: str | None, step: Instruction, state: State) -> None:
        if name in self._recipe.build_args:
            state.arguments[name] = self._recipe.build_args[name]
        elif default is not None:
            state.arguments[name] = state.expand(default, step)
        elif name in self._plan.arguments:
            state.arguments[name] = self._plan.arguments[name]

    def _files_of(self, source: Source) -> Path:
        if isinstance(source, int):
            return self._finished[source].rootfs
        return self._sources.tree(source)

    def _context_files(self) -> Path:
        if self._context is None:
            raise ValueError("the build has no context to copy from; give it one")
        if self._context_tree is None:
            self._context_tree = archives.unpacked(self._context, self._workspace, owners=False)
        return self._context_tree

    @contextmanager
    def _step(self, step: Instruction) -> Iterator[None]:
        self._site.check()
        text = " ".join(str(step).split())
        shown = printable(text[:_SHOWN].encode()) + "…" * (len(text) > _SHOWN)
        self._site.log(f"[{self._places[step.line]}] line {step.line}: {shown}\n".encode())
        with _blaming(step.line):
            yield


def _name(name: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{quote(name)} cannot name a variable; use letters, digits and _")
    return name


@contextmanager
def _blaming(line: int) -> Iterator[None]:
    """Fails the build for its own faults. The site's errors pass, as another try may succeed."""
    try:
        yield
    except GoldcageError:
        raise
    except (ValueError, OSError) as error:
        # An `OSError` is told without its path, which is the host's.
        why = error.strerror if isinstance(error, OSError) else error
        raise BuildFailed(f"line {line}: {why}") from None
