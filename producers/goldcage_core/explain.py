"""Turns bad input into one line that names the field and the nearest valid value."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from pydantic import BeforeValidator, ValidationError
from pydantic_core import ErrorDetails


def fold(value: object) -> object:
    """A word from a fixed list, as its list spells it."""
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(fold)


def quote(value: object, limit: int = 60) -> str:
    """A value as it may stand in a message: short, with control characters escaped."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def nearest(word: object, choices: Iterable[str]) -> str:
    """A hint for `word`, which is not among `choices`."""
    known = sorted(str(choice) for choice in choices)
    close = difflib.get_close_matches(str(word)[:100].lower(), known, n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(known)}" if known else "none is defined"


def explain(error: ValidationError, fields: Iterable[str]) -> tuple[str, str]:
    """The first fault in `error` as (field, what is wrong). `fields` are the valid names."""
    fault = error.errors(include_url=False)[0]
    parts = (part for part in fault["loc"] if part != "[key]")
    field = ".".join(
        str(part) if isinstance(part, int) or part.isidentifier() else quote(part) for part in parts
    )
    return field, describe(fault, fields)


def describe(fault: ErrorDetails, fields: Iterable[str] = ()) -> str:
    """One of pydantic's faults in our words. `fields` are the valid names."""
    context = fault.get("ctx", {})
    if fault["type"] == "extra_forbidden":
        return f"unknown name; {nearest(fault['loc'][-1], fields)}"
    if fault["type"] == "value_error":
        return str(context["error"])
    if fault["type"] in ("enum", "literal_error"):
        choices = context["expected"].split("'")[1::2]
        return f"{quote(fault['input'])} is not valid; {nearest(fault['input'], choices)}"
    text = fault["msg"].replace("Input should", "must")
    # Only numbers are echoed: any other value might be a secret or a payload.
    if isinstance(fault["input"], int | float):
        text += f", not {quote(fault['input'])}"
    return text


def toml_fault(text: str, error: ValueError) -> tuple[int, str]:
    """The line that tomllib refused, and a hint if it holds what pasting brings."""
    where = re.search(r"\(at line (\d+), column", str(error))
    line = int(where[1]) if where else text.rstrip().count("\n") + 1
    pasted = re.search("[\xa0\u200b\u2018\u2019\u201c\u201d\ufeff]", text.split("\n")[line - 1])
    return line, f"; retype the {unicodedata.name(pasted[0]).lower()} in it" if pasted else ""
