"""Reads Dockerfiles and their contexts, as far as that needs no sandbox."""

from collections.abc import Sequence

from goldcage_core.contract.builds import Recipe
from goldcage_core.dockerfile import context
from goldcage_core.dockerfile.references import Reference
from goldcage_core.dockerfile.stages import plan
from goldcage_core.dockerfile.syntax import blaming, read

__all__ = ["check", "context", "read"]


def check(recipe: Recipe, registries: Sequence[str] | None) -> None:
    """Raises `InvalidAction`, naming the line, for what no build could or may do.

    `registries` are the host patterns that may be pulled from, or None if they are not known here.
    A name that may be one of the fleet's own images is left for the worker to judge.
    """
    for stage in plan(recipe).stages:
        for line, source in stage.sources:
            if isinstance(source, Reference) and registries is not None and not source.local_name:
                with blaming(line):
                    source.located(registries)
