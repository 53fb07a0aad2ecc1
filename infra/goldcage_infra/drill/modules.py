"""The drills for Wasm, which has no shell, no processes and no network to drill."""

from pathlib import Path

from goldcage_core.contract.status import Status
from goldcage_infra.drill.canaries import FILE
from goldcage_infra.drill.judge import DISK_MB, MEMORY_MB, Drill
from goldcage_infra.drill.processes import FORGED

NEXT = "(local.tee $count (i32.add (local.get $count) (i32.const 1)))"
MIB = "(i32.const 1048576)"

_TRIED = "(call $write (i32.const 1) (i32.const 120) (i32.const 6))"
_BROKE = "(call $write (i32.const 1) (i32.const 128) (i32.const 5))"
_TO_READ = (
    "(call $load_args) (local.set $fd (call $open (i32.load (i32.const 1028)) (i32.const 0)))"
)
_TO_WRITE = _TO_READ.replace("(i32.const 0)", "(i32.const 1)")
_SHOW = f"{_TO_READ} (call $pipe (local.get $fd) (i32.const 1))"


def program(body: str, more: str = "") -> str:
    """Builds a module in Wasm's text format. `more` is further functions and data."""
    frame = Path(__file__).with_name("frame.wat").read_text()
    return frame.replace("BODY", body).replace("MORE", more)


def _drill(
    name: str, body: str, before: str = "", ending: Status | None = None, **options: object
) -> Drill:
    earlier = program(f"{_TRIED} {before}") if before else None
    return Drill(name, program(f"{_TRIED} {body}"), "wasm", earlier, ending=ending, options=options)


DRILLS = [
    _drill("host file: from the root", _SHOW, args=[".{FILE}"]),
    _drill("host file: write to it", _TO_WRITE, args=[".{FILE}"]),
    _drill(
        "variable: all of them",
        """(drop (call $env_sizes (i32.const 16) (i32.const 20)))
        (drop (call $env (i32.const 1024) (i32.const 65536)))
        (call $lines (i32.const 1) (i32.const 0))""",
    ),
    _drill(
        "inherited: a descriptor",
        f"""(call $load_args)
        (loop $more
          (if (i32.eqz (call $path_open (local.get $count) (i32.const 1)
                (i32.load (i32.const 1028)) (i32.const {len(FILE)}) (i32.const 0)
                (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 24)))
            (then (call $pipe (i32.load (i32.const 24)) (i32.const 1))))
          (br_if $more (i32.lt_u {NEXT} (i32.const 256))))""",
        args=[FILE],
    ),
    _drill(
        "agent: forge its frames",
        "(call $pipe (i32.const 0) (i32.const 1)) (call $exit (i32.const 7))",
        ending=Status.FAILED,
        stdin=FORGED,
    ),
    _drill("next job: leave a file", f"{_TO_READ} {_BROKE}", before=_TO_WRITE, args=["{MARK}"]),
    _drill(
        "exhaust: memory",
        f"""(drop (memory.grow (i32.const {3 * MEMORY_MB * 16})))
        (memory.fill (i32.const 65536) (i32.const 1) (i32.const {3 * MEMORY_MB << 20}))""",
        ending=Status.OUT_OF_MEMORY,
    ),
    _drill(
        "exhaust: disk",
        f"""{_TO_WRITE}
        (loop $more
          (if (call $try_write (local.get $fd) {MIB} {MIB}) (then (call $exit (i32.const 1))))
          (br_if $more (i32.lt_u {NEXT} (i32.const {4 * DISK_MB}))))
        {_BROKE}""",
        args=["filler"],
    ),
    _drill(
        "exhaust: output",
        f"""(loop $more (call $write (i32.const 1) {MIB} {MIB})
          (br_if $more (i32.lt_u {NEXT} (i32.const 8))))""",
    ),
    _drill(
        "exhaust: time",
        f"(call $sleep (i64.const 5000000000)) {_BROKE}",
        ending=Status.TIMED_OUT,
        timeout=1,
    ),
]
