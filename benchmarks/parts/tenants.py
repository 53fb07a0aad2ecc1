"""Measures what one tenant gets while another asks the same fleet for too much."""

import json
import re
import select
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import httpx2

from benchmarks import greedy
from benchmarks.bench import SLOTS, WAIT, Bench
from benchmarks.rows import Broken, Row, at_most, mib, ms, number, percentile
from tests.support.gateway import Gateway

CASES = {
    "results": ("12 jobs that each return 60 MiB, kept for a year", "job"),
    "uploads": ("90 uploads of 2 MiB, kept for a week", "job"),
    "downloads": ("200 downloads that are never read", "download"),
    "batches": ("40 batches of 1,000 that name one upload, and a hang-up", "download"),
    "followers": ("2,000 followers of one job", "download"),
    "memory": ("a job that asks for 1 TiB", "job"),
    "sessions": ("16 idle sessions", "session"),
}
"""What the greedy tenant does, and the other's request that it would hurt most."""
QUIET, LOUD = 2.0, 3.0
"""Seconds of measuring, before the load and once all of it is on."""
PATIENCE = 10
"""Seconds after which a request with no result counts as refused."""
PAUSE = 0.15

Times = dict[str, list[float]]


@dataclass(frozen=True)
class Outcome:
    """What the second tenant got in one case. Its times are medians."""

    requests: int
    refusals: list[str]
    quiet: dict[str, float]
    loud: dict[str, float]
    peak: int
    greedy_answers: dict[str, int]


def tenants(bench: Bench) -> Iterator[Row]:
    """Runs each case on a new fleet with default limits and 256 MiB of Redis."""
    outcomes = []
    for case, (title, judged) in CASES.items():
        for store in (True, False):
            outcomes.append(seen := run(bench, case, store=store))
            where = f"Beside {title}, {'with a' if store else 'no'} store"
            ratios = {kind: seen.loud[kind] / seen.quiet[kind] for kind in seen.loud}
            times = (f"{kind} {ms(seen.loud[kind])} ({number(ratios[kind])}x)" for kind in ratios)
            yield Row(
                where,
                f"{len(seen.refusals)} of {seen.requests} refused; {', '.join(times)}; "
                f"gateway {mib(seen.peak)}",
                ratios[judged],
                against=f"its quiet {judged}",
                must=at_most(3),
            )
            for refusal in dict.fromkeys(seen.refusals):
                print(f"\n  {where}: {refusal}", file=sys.stderr)
    refused, peak = sum(len(each.refusals) for each in outcomes), max(o.peak for o in outcomes)
    yield Row(
        "The second tenant's refused requests, in all those cases",
        f"{refused} of {sum(each.requests for each in outcomes):,}",
        refused,
        unit="",
        must=at_most(0),
    )
    yield Row(
        "The gateway's peak memory, in all those cases",
        mib(peak),
        peak / (1 << 20),
        unit=" MiB",
        must=at_most(300),
    )


def run(bench: Bench, case: str, *, store: bool) -> Outcome:
    env = bench.env | ({"GOLDCAGE_STORE": str(bench.folder("store"))} if store else {})
    with bench.rig() as rig:
        rig.redis.client.config_set("maxmemory", "256mb")
        control = rig.fleet.start("control", env=env)
        with Gateway(rig.fleet, env) as gateway:
            rig.fleet.start_worker(slots=SLOTS, warm=SLOTS, env=env)
            control.wait_for("control ready")
            other = Other(gateway.http(gateway.key("other")), sessions=case == "sessions")
            other.medians(0 if bench.quick else 1)  # While the worker fills its pool.
            quiet = other.medians(0 if bench.quick else QUIET)
            if other.refusals:
                raise Broken(f"a quiet fleet refused a request: {other.refusals[0]}")
            other.requests = 0
            with _greedy(gateway, case, share=0.05 if bench.quick else 1) as said:
                ends = time.monotonic() + WAIT
                while not select.select([said], [], [], 0)[0] and time.monotonic() < ends:
                    other.medians(0)
                if time.monotonic() >= ends or not (answers := said.readline()):
                    raise Broken(f"the greedy tenant could not set up its {case}")
                loud = other.medians(0 if bench.quick else LOUD)
                peak = _peak(gateway.process.pid)
            gateway.process.kill()  # It may have work in hand for minutes.
    return Outcome(other.requests, other.refusals, quiet, loud, peak, json.loads(answers))


class Other:
    """The second tenant, which sends small requests one at a time and never repeats one."""

    def __init__(self, http: httpx2.Client, *, sessions: bool) -> None:
        self._http, self._sessions, self._job = http, sessions, ""
        self._times: Times = defaultdict(list)
        self.requests, self.refusals = 0, list[str]()

    def medians(self, seconds: float) -> dict[str, float]:
        """Sends rounds of requests for so long, and at least one."""
        self._times.clear()
        ends = time.monotonic() + seconds
        while not self._times or time.monotonic() < ends:
            self._round()
            time.sleep(PAUSE)
        return {kind: percentile(times, 50) for kind, times in self._times.items()}

    def _round(self) -> None:
        action = {"shell": "printf hi > out", "outputs": ["out"]}
        if job := self._ask("job", f"/v1/jobs?wait={PATIENCE}", action, status="succeeded"):
            self._job = self._job or job.json()["id"]
        self._ask("download", f"/v1/jobs/{self._job}/files/out")
        path = f"/v1/sessions?wait={PATIENCE}"
        if self._sessions and (session := self._ask("session", path, {}, state="open")):
            self._http.delete(f"/v1/sessions/{session.json()['id']}")

    def _ask(
        self, kind: str, path: str, body: dict[str, Any] | None = None, **wanted: str
    ) -> httpx2.Response | None:
        self.requests += 1
        method, began = "GET" if body is None else "POST", time.perf_counter()
        try:
            answer = self._http.request(method, path, json=body, timeout=PATIENCE + 1)
        except httpx2.TransportError as error:
            self.refusals.append(f"a {kind} had no answer: {type(error).__name__}")
            return None
        finally:
            self._times[kind].append(time.perf_counter() - began)
        if answer.is_success and (not wanted or wanted.items() <= answer.json().items()):
            return answer
        facts = answer.json()
        why = facts.get("detail") or facts.get("waiting_for") or facts.get("error") or "not done"
        self.refusals.append(f"a {kind} was answered {answer.status_code}: {why}")
        return None


@contextmanager
def _greedy(gateway: Gateway, case: str, share: float) -> Iterator[IO[bytes]]:
    """Runs the greedy tenant, and gives its output."""
    argv = [sys.executable, "-P", greedy.__file__, case, str(gateway.port), str(share)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(f"{gateway.key('greedy')}\n".encode())
            yield child.stdout
        finally:
            child.kill()


def _peak(pid: int) -> int:
    if not (found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())):
        raise Broken("the gateway died")
    return int(found[1]) << 10
