"""Why a result does not hold a file that is asked of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from goldcage_core.contract.status import Status


class MissingFile(KeyError):
    """The `KeyError` of a result's `files`. Its arguments are the name and the reason."""

    def __str__(self) -> str:
        return "the result has no file {!r}: {}".format(*self.args)


@dataclass(frozen=True)
class Absences:
    """What a result knows of the files that did not come back."""

    status: Status = Status.SUCCEEDED
    errors: Mapping[str, str] = field(default_factory=dict)
    skipped: Collection[str] = ()

    def why(self, name: str, returned: Collection[str]) -> str:
        if name in self.errors:
            return self.errors[name]
        if any(_covers(each, name) for each in self.skipped):
            return "a wildcard takes no folder and no leading dot; name it in `outputs`"
        if any(_covers(name, each) for each in returned):
            return "it is a folder; its files are here by their paths"
        for output, error in self.errors.items():
            if _covers(output, name) or fnmatchcase(name, output):
                return f"of the output {output!r}, {error}"
        if self.status not in (Status.SUCCEEDED, Status.FAILED):
            return f"the job ended {self.status}"
        return "it was not written, or nothing in `outputs` matches it"


def _covers(path: str, name: str) -> bool:
    return path == "." or f"{name}/".startswith(path.rstrip("/") + "/")
