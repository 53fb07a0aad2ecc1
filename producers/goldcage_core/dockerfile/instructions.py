"""The instructions and flags that builds support, and the shapes of their arguments."""

import re

from goldcage_core.dockerfile.syntax import Instruction, opens_document
from goldcage_core.dockerfile.variables import expand
from goldcage_core.explain import nearest, quote

METADATA = (
    "CMD",
    "ENTRYPOINT",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "STOPSIGNAL",
    "VOLUME",
)
"""These tell Docker how to start a container, and mean nothing to a sandbox."""

MAX_ASSIGNMENTS = 200
MAX_SOURCE_LENGTH = 1024

_FLAGS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*METADATA, "ARG", "ENV", "SHELL", "USER", "WORKDIR"), ()),
    "FROM": ("platform",),
    "RUN": ("mount", "network"),
    "COPY": ("from", "chown", "chmod", "link"),
    "ADD": ("chown", "chmod", "link"),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
}
_ADDRESS = re.compile(r"[a-z][a-z0-9+]*://|git@", re.IGNORECASE)


def validate(step: Instruction) -> None:
    """Raises `ValueError` for all that is wrong whatever the variables hold."""
    if step.keyword == "ONBUILD":
        raise ValueError("ONBUILD is not supported; put its step in the Dockerfile that needs it")
    if step.keyword not in _FLAGS:
        hint = nearest(step.keyword, map(str.lower, _FLAGS))
        raise ValueError(f"{quote(step.keyword)} is not an instruction; {hint}")
    for name, _ in step.flags:
        if name not in _FLAGS[step.keyword]:
            raise ValueError(f"{step.keyword} {quote('--' + name)} is not supported; leave it out")
    if not step.text and step.keyword not in ("CMD", "ENTRYPOINT"):
        raise ValueError(f"{step.keyword} has nothing after it; complete it, or remove it")
    for word in _expanded_parts(step):
        expand(word, lambda _: "x", step.escape)
    if step.keyword in ("COPY", "ADD"):
        _validate_copy(step)
    elif step.keyword == "SHELL" and not step.array:
        raise ValueError('SHELL takes a JSON array; write it like ["/bin/bash", "-c"]')
    elif step.keyword == "USER" and len(step.words) > 1:
        raise ValueError("USER takes one word; write it like app or 1000:1000")
    elif step.keyword == "RUN" and step.array == []:
        raise ValueError("RUN has no program; complete it, or remove it")
    elif step.flag("network") not in (None, "default"):
        raise ValueError("RUN --network is not supported; the build's profile sets the network")


def assignments(step: Instruction) -> list[tuple[str, str | None]]:
    """Gives the names and values of an ENV or an ARG. Only an ARG may lack a value."""
    words = step.words
    if step.keyword == "ENV" and "=" not in words[0] and len(words) > 1:
        return [(words[0], step.text.removeprefix(words[0]).lstrip())]
    if len(words) > MAX_ASSIGNMENTS:
        raise ValueError(f"it sets over {MAX_ASSIGNMENTS} variables; split it")
    pairs = [word.partition("=") for word in words]
    if not all(name and (equals or step.keyword == "ARG") for name, equals, _ in pairs):
        raise ValueError(f'write each variable of {step.keyword} like NAME=value or NAME="a value"')
    return [(name, value if equals else None) for name, equals, value in pairs]


def paths(step: Instruction) -> tuple[list[str], str]:
    """Gives the sources, other than here-documents, and the destination of a COPY or an ADD."""
    words = step.words if step.array is None else step.array
    if len(words) < 2 or opens_document(words[-1]):
        raise ValueError(f"{step.keyword} needs a source and then a destination; add what it lacks")
    if "<<" in words:
        raise ValueError("write the here-document's name right after <<, with no space")
    return [word for word in words[:-1] if not opens_document(word)], words[-1]


def cache_folders(step: Instruction) -> list[str]:
    """Gives the targets of a RUN's cache mounts, which are the only mounts that it may have."""
    targets = []
    for mount in (value for name, value in step.flags if name == "mount"):
        fields = dict(field.partition("=")[::2] for field in mount.split(","))
        target = fields.get("target") or fields.get("dst") or fields.get("destination")
        if fields.get("type") != "cache" or "from" in fields or not target:
            raise ValueError(
                "RUN --mount is supported only as type=cache with a target; COPY the files, or "
                "have the build's profile grant the secret"
            )
        targets.append(target)
    return targets


def mode(text: str) -> int:
    """Reads the value of `--chmod`."""
    if not re.fullmatch("0?[0-7]{1,4}", text):
        raise ValueError(f"--chmod={quote(text)} is not supported; write it in octal, like 755")
    return int(text, 8)


def check_source(source: str) -> None:
    if len(source) > MAX_SOURCE_LENGTH:
        raise ValueError(f"a source is over {MAX_SOURCE_LENGTH:,} characters; copy its folder")
    if _ADDRESS.match(source):
        raise ValueError("a source may not be an address; fetch it in a RUN, with curl or git")


def _validate_copy(step: Instruction) -> None:
    for source in paths(step)[0]:
        check_source(source)
    if (chmod := step.flag("chmod")) is not None and "$" not in chmod:
        mode(chmod)
    for document in step.documents:
        if document.expands:
            expand(document.content, lambda _: "x", quotes=False)


def _expanded_parts(step: Instruction) -> list[str]:
    if step.keyword in ("ENV", "ARG"):
        return [part for pair in assignments(step) for part in pair if part]
    if step.keyword in ("COPY", "ADD"):
        sources, destination = paths(step)
        return [*sources, destination, *(value for _, value in step.flags)]
    if step.keyword == "RUN":
        return cache_folders(step)
    return [step.text] if step.keyword in ("WORKDIR", "USER") else []
