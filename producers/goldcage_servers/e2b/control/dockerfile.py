"""Turns a template's steps into a Dockerfile, so that it is built as any other image is."""

import json
import posixpath
import re
from typing import Literal

from pydantic import Field

from goldcage_core.explain import quote
from goldcage_servers.e2b.control.templates import VARIABLE, Recipe
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.gateway.problems import Problem

PREPARATION = "prepare.sh"
"""In the context, beside each COPY's archive, which is named by its hash."""
HASH = r"^[0-9a-f]{16,128}$"

_PREPARE = "/usr/local/lib/e2b-prepare.sh"
_PLAIN_WORD = re.compile(r"[\w.:@/+\[\]-]+", re.ASCII)
_USER_NAME = re.compile(r"[a-z_][a-z0-9_-]*")
_WILDCARD = re.compile(r"[*?\[{]")


class Step(Asked):
    type: Literal["COPY", "ENV", "RUN", "WORKDIR", "USER"]
    args: list[str] = Field(min_length=1, fail_fast=True)
    files_hash: str | None = Field(default=None, pattern=HASH)
    force: bool = False
    # These say how the client packs a COPY's files.
    force_upload: bool = False
    resolve_symlinks: bool = False
    gzip: bool = True


class Dockerfile:
    """A Dockerfile as it is written. No argument of a step can add a line of its own to it."""

    def __init__(self, image: str, user: str, workdir: str) -> None:
        self.build_args: dict[str, str] = {}
        self._stages: dict[str, str] = {}
        self._user = _word(user)
        self._lines = [
            f"FROM {_word(image)}",
            "USER root",
            f"COPY {PREPARATION} {_PREPARE}",
            f'RUN ["/bin/sh", "{_PREPARE}"]',
            f"USER {self._user}",
            f"WORKDIR {_quoted(workdir)}",
        ]

    def add(self, step: Step) -> None:
        match step.type, *step.args:
            case "USER", user:
                self._user = _word(user)
                self._lines.append(f"USER {self._user}")
            case "WORKDIR", folder:
                self._lines.append(f"WORKDIR {_quoted(folder)}")
            case "ENV", *pairs if not len(pairs) % 2:
                for name, value in zip(pairs[::2], pairs[1::2], strict=True):
                    self._set(name, value)
            case "RUN", script, *user if len(user) < 2:
                self._run(script, _word("".join(user) or self._user))
            case "COPY", source, destination, *rest if step.files_hash and len(rest) < 3:
                owner, mode, *_ = *rest, "", ""
                self._copy(step.files_hash, source, destination, owner or self._user, mode)
            case _:
                raise Problem(400, f"a {step.type} step has the wrong arguments")

    def text(self, recipe: Recipe) -> str:
        stages = (f"FROM scratch AS {name}\nADD {hash} /" for hash, name in self._stages.items())
        return "\n".join((*stages, *self._lines, f"ENV {VARIABLE}={recipe.encoded()}", ""))

    def _set(self, name: str, value: str) -> None:
        if value.isprintable():
            self._lines.append(f"ENV {_word(name)}={_quoted(value)}")
        else:  # No line of a Dockerfile can hold it.
            self.build_args[argument := f"E2B_VALUE_{len(self.build_args)}"] = value
            self._lines += f"ARG {argument}", f'ENV {_word(name)}="${argument}"'

    def _run(self, script: str, user: str) -> None:
        argv = ["/bin/bash", "-l", "-c", script]
        if user != "root" and _USER_NAME.fullmatch(user):
            # Any script may call `sudo`, whose service root must start anew for each step.
            start = f'/bin/sh {_PREPARE} && exec /usr/local/bin/sudo -u {user} "$@"'
            argv, user = ["/bin/sh", "-c", start, "sh", *argv], "root"
        self._lines += f"USER {user}", f"RUN {json.dumps(argv)}", f"USER {self._user}"

    def _copy(self, hash: str, source: str, destination: str, owner: str, mode: str) -> None:
        stage = self._stages.setdefault(hash, f"files{len(self._stages)}")
        if wildcard := _WILDCARD.search(source):  # The archive holds only what it matched.
            source = posixpath.dirname(source[: wildcard.start()])
        flags = f"--from={stage} --chown={_word(owner)}" + (mode and f" --chmod={_word(mode)}")
        self._lines.append(f"COPY {flags} {json.dumps([posixpath.join('/', source), destination])}")


def _word(text: str) -> str:
    if not _PLAIN_WORD.fullmatch(text):
        raise Problem(400, f"{quote(text)} cannot be a name, a user or a mode in a template")
    return text


def _quoted(text: str) -> str:
    """Quotes text, and leaves its variables to be expanded, as E2B does."""
    if not text.isprintable():
        raise Problem(400, f"{quote(text)} holds a control character")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
