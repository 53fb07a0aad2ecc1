"""A checkpoint: where every chain ended at one moment. It is kept where the log's host cannot
write, and shows later that nothing up to that moment has been cut or rewritten."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from goldcage_core.config.text_files import decode
from goldcage_core.errors import GoldcageError

MAX_BYTES = 256 << 20


class Mark(BaseModel):
    """Where one chain ended."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    seq: int = Field(ge=1)
    hash: str = Field(pattern="^[0-9a-f]{64}$")


class Checkpoint(BaseModel):
    """Where every chain ended at one moment."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: Literal[1]
    time: str
    chains: dict[str, Mark]

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                raw = file.read(MAX_BYTES)
            return cls.model_validate_json(decode(raw))
        except OSError as error:
            raise GoldcageError(f"cannot read {path}: {error.strerror}") from None
        except (ValidationError, UnicodeError):
            raise GoldcageError(
                f"{path} is not a checkpoint of version 1; `goldcage audit checkpoint` writes one"
            ) from None
