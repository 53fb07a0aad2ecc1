"""The stored form of a session's operation: a job, and that job's result. Only this knows it.

    Operation   The job's command                   Its result
    Open        session --idle=N --lifetime=N [--on-idle=pause] [--durable]
                    [--deadline=N] [--on-deadline=pause]
    Read        read PATH [LIMIT]                   the file `content`
    Write       write PATH, with the bytes as stdin
                write PATH attributes, also with the file `attributes`: a JSON object
    List        list PATH                           the file `content`: [[name, kind, size], ...]
    Walk        walk PATH DEPTH                     the file `content`: [`FileStat`, ...]
    Stat        stat PATH [follow]                  the value: a `FileStat`, as JSON
    Remove      remove PATH [recursive]
    Move        move SOURCE DESTINATION
    MakeFolder  mkdir PATH                          the value: whether it was made, as JSON
    Watch       watch PATH [recursive]              stdout: the events
    Upload      upload PATH, with a tar archive as stdin
    Download    download PATH                       the file `content`: a tar archive
    SaveImage   save NAME, as root                  the value: the image, as JSON
    TakeSnapshot  snapshot NAME|- [KEEP]            the value: the `Snapshot`, as JSON
    Pause       pause
    StopInterpreter  stop_interpreter NAME|-

The record's `op` marks such a job, whose command is never run. A failed one's exit code is the
errno. One that failed to save or restore its session has none, and names its `cause` instead.
A `Start` is stored as its own action, which does run.

None of this may change: idempotency keys hold the command's digest, and clients and workers of
other releases write and read it.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from goldcage_core.contract import attributes
from goldcage_core.contract.action import Action
from goldcage_core.contract.content import Streamed
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.operations import (
    Download,
    FileOperation,
    List,
    MakeFolder,
    Move,
    Open,
    Pause,
    Read,
    Remove,
    SaveImage,
    Start,
    Stat,
    StopInterpreter,
    TakeSnapshot,
    Upload,
    Walk,
    Watch,
    Write,
)
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.contract.status import Status
from goldcage_core.errors import (
    GoldcageError,
    InvalidAction,
    Overloaded,
    QuotaExceeded,
    SnapshotDamaged,
    SnapshotNotFound,
    Unavailable,
    file_error,
)

T = TypeVar("T")

_ON_FILES = (Read, Write, List, Walk, Stat, Remove, Move, MakeFolder, Watch, Upload, Download)
_OTHERS = (Open, Start, TakeSnapshot, Pause, SaveImage, StopInterpreter)
OPS = frozenset(each.name for each in (*_ON_FILES, *_OTHERS))
"""Every `op` that this release can perform."""
FETCHES = (Read.name, Download.name)
"""Those whose file is dropped as soon as their caller has it."""
CONTENT = "content"
"""The name of the one file that a job returns."""
FAULT = "/"
"""The name, in a failed job's `file_errors`, of what its errno alone would not say."""
_CAUSES: dict[str, type[GoldcageError]] = {
    "quota-exceeded": QuotaExceeded,
    "overloaded": Overloaded,
    "unavailable": Unavailable,
    "snapshot-damaged": SnapshotDamaged,
    "snapshot-not-found": SnapshotNotFound,
}
_UNNAMED = "-"
_ATTRIBUTES = "attributes"
KEPT = 3600
"""Seconds that a file operation's job stays in the ledger. Its content is seldom wanted twice."""


def as_action(operation: Open | Start | FileOperation[Any]) -> Action:
    """Makes the action that the policy judges and the ledger stores."""
    if isinstance(operation, Start):
        return operation.action
    if isinstance(operation, Open):
        options = operation.options
        flags = [f"--idle={options.idle:.10g}", f"--lifetime={options.lifetime:.10g}"]
        if options.on_idle == "pause":
            flags.append("--on-idle=pause")
        if options.durable:
            flags.append("--durable")
        if options.deadline is not None:
            flags.append(f"--deadline={options.deadline:.10g}")
        if options.on_deadline == "pause":
            flags.append("--on-deadline=pause")
        return Action.command(["session", *flags], **options.action_options())
    argv = [operation.name, operation.path]
    given: dict[str, Any] = {"user": operation.user, "cwd": operation.cwd, "keep": KEPT}
    match operation:
        case Read(limit=limit) if limit is not None:
            argv.append(str(limit))
        case Stat(follow=True):
            argv.append("follow")
        case Remove(recursive=True) | Watch(recursive=True):
            argv.append("recursive")
        case Move(destination=destination):
            argv.append(destination)
        case Walk(depth=depth):
            argv.append(str(depth))
        case Write(content=content, attributes=pairs) if pairs is not None:
            argv.append(_ATTRIBUTES)
            # As content, which goes when the job ends. Its command is kept, and shown.
            text = attributes.to_json(attributes.checked_attributes(pairs))
            given |= {"stdin": content, "files": {_ATTRIBUTES: text}}
        case Write(content=content) | Upload(content=content):
            given["stdin"] = content
        case SaveImage():  # It reads every file, so the policy must allow root.
            given["user"] = "root"
        case TakeSnapshot(called=name, keep=keep):
            argv[1:] = [name or _UNNAMED, *([] if keep is None else [f"{keep:.10g}"])]
        case Pause():
            del argv[1:]
    return Action.command(argv, **given)


def times_asked(argv: Sequence[str]) -> dict[str, float]:
    """Reads an opening's `idle` and `lifetime` back. The command has defaults for those unsaid."""
    words = dict(word.removeprefix("--").partition("=")[::2] for word in argv)
    times = {name: float(words[name]) for name in ("idle", "lifetime") if name in words}
    usual = SessionOptions.model_fields
    return {name: seconds for name, seconds in times.items() if seconds != usual[name].default}


def file_operation(
    op: str,
    argv: Sequence[str],
    stdin: bytes | Streamed | None,
    files: Mapping[str, bytes | Streamed] | None = None,
) -> FileOperation[Any]:
    """Reads a file operation back from its job. Raises ValueError if the job is no such thing."""
    match op, *argv:
        case Read.name, Read.name, path:
            return Read(path)
        case Read.name, Read.name, path, limit if limit.isdecimal():
            return Read(path, int(limit))
        case Write.name, Write.name, path:
            return Write(path, stdin or b"")
        case Write.name, Write.name, path, "attributes" if files and _ATTRIBUTES in files:
            pairs = attributes.from_json(bytes(files[_ATTRIBUTES]))
            return Write(path, stdin or b"", attributes=pairs)
        case Walk.name, Walk.name, path, depth if depth.isdecimal():
            return Walk.of(path, int(depth))
        case List.name, List.name, path:
            return List(path)
        case Stat.name, Stat.name, path, *flags if flags in ([], ["follow"]):
            return Stat(path, bool(flags))
        case Remove.name, Remove.name, path, *flags if flags in ([], ["recursive"]):
            return Remove(path, bool(flags))
        case Move.name, Move.name, source, destination:
            return Move(source, destination)
        case MakeFolder.name, MakeFolder.name, path:
            return MakeFolder(path)
        case Watch.name, Watch.name, path, *flags if flags in ([], ["recursive"]):
            return Watch(path, bool(flags))
        case Upload.name, Upload.name, path:
            return Upload(path, stdin or b"")
        case Download.name, Download.name, path:
            return Download(path)
        case SaveImage.name, SaveImage.name, name:
            return SaveImage.of(name)
        case TakeSnapshot.name, TakeSnapshot.name, name, *keep if len(keep) < 2:
            return TakeSnapshot.of(None if name == _UNNAMED else name, *map(float, keep))
        case StopInterpreter.name, StopInterpreter.name, name:
            return StopInterpreter(name)
        case Pause.name, Pause.name:
            return Pause()
    raise ValueError("not a file operation")


def listing(entries: Iterable[tuple[str, str, int]]) -> bytes:
    """Encodes a folder's names, kinds and sizes, as the file that a `List` returns."""
    return json.dumps(list(entries)).encode()


def naming_cause(error: GoldcageError) -> dict[str, str]:
    """Makes the `file_errors` by which a job's caller raises an error of the same class."""
    name = next((name for name, kind in _CAUSES.items() if isinstance(error, kind)), None)
    return {FAULT: name} if name else {}


def cause(result: Result) -> type[GoldcageError] | None:
    """Reads the class back from the result of an opening, a snapshot or a pause."""
    return None if result.exit_code else _CAUSES.get(result.file_errors.get(FAULT, ""))


def answer(operation: FileOperation[T], result: Result) -> T:
    """Reads what the operation gives from its job's result, or raises why it gave nothing."""
    if result.status == Status.FAILED and result.exit_code:
        raise file_error(result.exit_code, operation.path, result.file_errors.get(FAULT))
    if result.status != Status.SUCCEEDED:
        kind = InvalidAction if result.status == Status.DENIED else cause(result) or GoldcageError
        why = result.error or f"its job ended {result.status}"
        raise kind(f"cannot {operation.name} {operation.subject}: {why}")
    value: object = None
    if isinstance(operation, Read):
        value = result.files[CONTENT]
    elif isinstance(operation, List):
        value = [FileInfo(*entry[:3]) for entry in json.loads(result.files[CONTENT])]
    elif isinstance(operation, Walk):
        value = [FileStat.model_validate(each) for each in json.loads(result.files[CONTENT])]
    elif isinstance(operation, Stat):
        value = FileStat.model_validate_json(result.value or "")
    elif isinstance(operation, MakeFolder):
        value = json.loads(result.value or "")
    elif isinstance(operation, SaveImage):
        value = ImageInfo.model_validate_json(result.value or "")
    elif isinstance(operation, TakeSnapshot):
        value = Snapshot.model_validate_json(result.value or "")
    elif isinstance(operation, Download) and operation.local:
        from goldcage_core.contract import saving  # Most programs never need tarfile.

        with result.files.open(CONTENT) as archive:
            value = {**result.file_errors, **saving.save(archive, operation.local)}
    return cast(T, value)
