"""What a policy file's tables have in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

LIMITS = ("timeout", "memory_mb", "cpus", "disk_mb", "max_output")


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


Several = BeforeValidator(_one_or_more)
Whole = Annotated[int, Field(strict=True)]
Number = Annotated[float, Field(strict=True)]


class Table(BaseModel):
    """The base of each table in a policy file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
