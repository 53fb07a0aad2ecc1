"""Makes jobs of the processes that a session has from the snapshot of which it is a copy."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from goldcage_core.contract.ids import new_id
from goldcage_core.ledger.records import ProcessSpec
from goldcage_core.ledger.sessions.processes import LANE, PROCESS_LOG


@dataclass(frozen=True)
class CopiedProcess:
    """A process that runs in a copy's sandbox, which knows it by `key`."""

    key: str
    pid: int
    kind: str
    terminal: tuple[int, int] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    timed: bool = False

    def as_job(self, opening_spec: bytes) -> tuple[dict[str, Any], str]:
        """Gives its own part of its job's record, and the spec that it is judged by.

        The job that started it may be long gone, so it has the options of its session.
        """
        record = {
            "id": new_id(),
            "carried_key": self.key,
            "pid": self.pid,
            "kind": self.kind,
            "terminal": self.terminal,
            "labels": dict(self.labels),
            "timed": self.timed or None,
            "lane": LANE,
            "may_write": {"log": PROCESS_LOG},
        }
        spec = json.loads(opening_spec)
        for name in ("snapshot", "key", "env"):
            spec.pop(name, None)
        spec["process"] = ProcessSpec(terminal=self.terminal).model_dump(exclude_defaults=True)
        return {name: each for name, each in record.items() if each is not None}, json.dumps(spec)
