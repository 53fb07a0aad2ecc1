"""Measures Goldcage beside its baselines. A missed target is reported; a broken run fails."""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks import page, report
from benchmarks.bench import Bench
from benchmarks.parts import PARTS
from benchmarks.rows import Broken, Row
from goldcage import GoldcageError
from tests.support.environment import forget_the_users_fleet


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few jobs of each kind, as a check")
    parser.add_argument("--only", type=_parts, metavar="NAME,...", help=", ".join(PARTS))
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args(argv)
    if os.geteuid():
        parser.error("sandboxes need root; run `make bench`")

    forget_the_users_fleet()
    # On disk, as Redis's log would be; /tmp is often memory.
    scratch = tempfile.TemporaryDirectory(prefix="goldcage-bench-", dir="/var/tmp")
    with scratch as folder, ExitStack() as stack:
        bench = Bench(Path(folder), stack, quick=options.quick)
        conditions, parts = report.conditions(bench), options.only or list(PARTS)
        if options.write:
            page.check(parts, conditions)
        rows: dict[str, list[Row]] = {}
        sound = [_measure(name, bench, rows) for name in parts]
    report.show([row for each in rows.values() for row in each])
    print(conditions.replace("`", ""))
    if all(sound) and options.write:
        page.write(rows, conditions)
    return 0 if all(sound) else 1


def _parts(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in PARTS:
            raise argparse.ArgumentTypeError(f"no part {name!r}; choose from {', '.join(PARTS)}")
    return names


def _measure(name: str, bench: Bench, rows: dict[str, list[Row]]) -> bool:
    """Adds the part's rows, if it is sound. A broken part does not stop the others."""
    print(f"{name}: ", end="", file=sys.stderr, flush=True)
    began = time.monotonic()
    try:
        rows[name] = list(PARTS[name](bench))
    except (Broken, GoldcageError) as error:
        print(f"broken: {error}", file=sys.stderr)
        return False
    except Exception:
        traceback.print_exc()
        return False
    print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
    return True


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Broken, GoldcageError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
