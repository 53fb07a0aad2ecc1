"""The body of a request, under SandboxFusion's names."""

import base64
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from goldcage import InvalidAction
from goldcage_core.contract.options import MAX_FILES, Number, RelativePath, Whole
from goldcage_core.explain import explain, quote

LANGUAGES = ("python", "bash", "cpp", "nodejs")


def _decoded(content: object) -> bytes:
    try:
        if isinstance(content, str):
            return base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        pass
    raise ValueError("must be the file's content in base64")


_Seconds = Annotated[Number, Field(ge=0.001, le=600)]


class RunCode(BaseModel):
    """A program to run, with its inputs and its limits."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    code: str
    language: str
    stdin: str | None = None
    compile_timeout: _Seconds = 10
    run_timeout: _Seconds = 10
    memory_limit_mb: Whole = Field(default=-1, alias="memory_limit_MB")
    files: dict[RelativePath, Annotated[bytes, BeforeValidator(_decoded)] | None] = {}
    fetch_files: list[str] = Field(default=[], max_length=MAX_FILES)

    @classmethod
    def read(cls, body: Any) -> Self:
        if not isinstance(body, dict):
            raise InvalidAction('the body must be an object with "code" and "language"')
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            names = [each.alias or name for name, each in cls.model_fields.items()]
            field, problem = explain(error, names)
            raise InvalidAction(problem, field=field) from None

    @property
    def memory_mb(self) -> int | None:
        """The limit, if it sets one."""
        return self.memory_limit_mb if self.memory_limit_mb > 0 else None

    @property
    def inputs(self) -> dict[str, bytes]:
        """Its files. A null stands for no file."""
        return {name: content for name, content in self.files.items() if content is not None}

    @field_validator("language")
    @classmethod
    def _supported(cls, language: str) -> str:
        if language not in LANGUAGES:
            raise ValueError(f"{quote(language)} is not supported; use {', '.join(LANGUAGES)}")
        return language
