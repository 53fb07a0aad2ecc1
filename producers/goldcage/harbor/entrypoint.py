"""Finds a Dockerfile's ENTRYPOINT, which starts some tasks' services and which no image keeps."""

from pathlib import Path

from goldcage_core.dockerfile.syntax import parse, read

_ARGUMENTS = ("sh", "-c", "sleep infinity")
"""What Harbor gives an entrypoint under Docker."""


def entrypoint(dockerfile: Path) -> list[str]:
    """Gives the command that Docker would start for the last stage, or none."""
    stages: dict[str, dict[str, list[str]]] = {}
    stage: dict[str, list[str]] = {}
    for step in parse(read(dockerfile)) if dockerfile.exists() else ():
        if step.keyword == "FROM" and (words := step.text.lower().split()):
            stage = dict(stages.get(words[0], {}))
            if len(words) == 3:
                stages[words[2]] = stage
        elif step.keyword == "SHELL" and step.array:
            stage["shell"] = step.array
        elif step.keyword == "ENTRYPOINT" and step.text and step.array is None:
            stage["command"] = [*stage.get("shell", ["/bin/sh", "-c"]), step.text]
        elif step.keyword == "ENTRYPOINT":
            stage["command"] = [*step.array, *_ARGUMENTS] if step.array and step.array[0] else []
    return stage.get("command", [])
