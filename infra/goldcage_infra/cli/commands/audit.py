"""`audit`: exporting the audit log, verifying it, and reporting on the controls in force."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from goldcage_core.errors import GoldcageError
from goldcage_infra.cli.commands.common import AsJson, group
from goldcage_infra.terminal import inert, one_line, print_json

if TYPE_CHECKING:
    from goldcage_core.audit.reader import Line

app = group("Export, verify and report on the audit log.")

Source = Annotated[
    Path | None,
    Argument(metavar="[FROM]", help="An export or an archive's folder. This host's log if unsaid."),
]
Against = Annotated[
    Path | None, Option("--checkpoint", metavar="FILE", help="An earlier checkpoint to hold it to.")
]


@app.command()
def export(
    source: Source = None,
    job: Annotated[str | None, Option(metavar="ID", help="Only this job's entries.")] = None,
) -> None:
    """Write the log as JSON Lines, chain by chain, exactly as it is stored."""
    wanted, found = f'"job_id":"{job}"'.encode(errors="replace") if job else b"", False
    on_terminal = sys.stdout.isatty()
    for line in _lines(source):
        if not line.torn and wanted in line.data:
            found = True
            data = inert(line.data.decode(errors="replace")).encode() if on_terminal else line.data
            sys.stdout.buffer.write(data + b"\n")
    if job and not found:
        raise GoldcageError(f"the log has no entry for job {job}; give its whole id")


@app.command()
def verify(source: Source = None, against: Against = None, as_json: AsJson = False) -> None:
    """Follow every chain. Exits with 1 if an entry was edited, removed or reordered."""
    from goldcage_core.audit import verifier
    from goldcage_core.audit.checkpoints import Checkpoint
    from goldcage_infra.cli.views import audit_report

    earlier = Checkpoint.load(against) if against else None
    verdict = verifier.verify(_lines(source, may_be_empty=bool(earlier)), earlier)
    found = audit_report.integrity(verdict, earlier)
    if as_json:
        print_json(found)
    else:
        print(*map(one_line, audit_report.integrity_lines(found)), sep="\n")
    raise typer.Exit(not found["intact"])


@app.command()
def checkpoint(source: Source = None, against: Against = None) -> None:
    """Verify the log, and write where each chain ends now. Keep that on another machine."""
    from goldcage_core.audit import verifier
    from goldcage_core.audit.checkpoints import Checkpoint

    earlier = Checkpoint.load(against) if against else None
    verdict = verifier.verify(_lines(source), earlier)
    if verdict.faults:
        raise GoldcageError(f"no checkpoint, as the log is not intact: {verdict.faults[0]}")
    print_json(verdict.checkpoint().model_dump())


@app.command()
def report(source: Source = None, against: Against = None, as_json: AsJson = False) -> None:
    """Describe the controls in force, and what the log shows. Exits with 1 if it is not intact."""
    from goldcage_core.audit.checkpoints import Checkpoint
    from goldcage_core.config.settings import Settings
    from goldcage_infra.cli.views import audit_report

    earlier = Checkpoint.load(against) if against else None
    lines = _lines(source, may_be_empty=source is None)
    found = audit_report.gather(Settings.load().policy, lines, earlier)
    if as_json:
        print_json(found)
    else:
        print(*audit_report.as_text(found), sep="\n")
    raise typer.Exit(not found["integrity"]["intact"])


def _lines(source: Path | None, *, may_be_empty: bool = False) -> Iterator["Line"]:
    """Reads the log. An empty log is refused, or a wrong path would verify as intact."""
    from goldcage_core.audit import reader
    from goldcage_core.audit.archive import Folder
    from goldcage_core.audit.settings import AuditSettings
    from goldcage_core.audit.stored import StoredArchive
    from goldcage_core.config.settings import Settings

    if source and not source.is_dir():
        where, lines = str(source), reader.from_export(source)
    else:
        folders: list[Folder | StoredArchive] = [Folder(source)] if source else []
        if not source:
            settings, options = Settings.load(), AuditSettings.load()
            folders += [*options.places(settings.home), *filter(None, [options.stored(settings)])]
        where = " or ".join(str(each.path) for each in folders)
        lines = reader.from_archives(folders)
    try:
        if first := next(lines, None):
            yield from chain([first], lines)
        elif not may_be_empty:
            raise GoldcageError(f"there is no audit entry in {where}; is that the right place?")
    except OSError as error:
        mend = "; run this as root" if isinstance(error, PermissionError) else ""
        raise GoldcageError(
            f"cannot read {error.filename or where}: {error.strerror}{mend}"
        ) from None
