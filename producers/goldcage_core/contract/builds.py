"""What a build of an image is asked to make."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A Dockerfile with its arguments. A registry's reference is a Dockerfile of one FROM."""

    dockerfile: str = field(repr=False)
    build_args: Mapping[str, str] = field(default_factory=dict, repr=False)
    target: str | None = None
    """The stage to stop at."""
    cache: bool = True
    """Whether the results of unchanged steps may be used again."""
