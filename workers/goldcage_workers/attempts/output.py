"""Keeps what an attempt's action gives back: its log, files, figures and displays."""

from collections.abc import Iterable
from typing import Any

from goldcage_core.contract import displays
from goldcage_core.contract.result import Stream
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.records import Part, Report
from goldcage_core.patience import patience
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.context import ONCE_BEGUN
from goldcage_workers.attempts.live_log import LiveLog, LogSender


class AttemptOutput:
    """One attempt's output, which it stores as it comes and describes at the end."""

    def __init__(self, claim: Claim, logs: LogSender) -> None:
        self.log = LiveLog(claim, logs)
        self.stored_bytes = 0
        self._claim = claim
        self._files: dict[str, Part] = {}
        self._figures: list[Part] = []
        self._displays: Part | None = None

    def write(self, stream: Stream, data: bytes) -> None:
        self.log.write(stream, data)
        self.stored_bytes += len(data)

    def file(self, name: str, content: Iterable[bytes]) -> None:
        self._files[name] = self._keep(len(self._files), content)

    def keep_displays(self, outcome: Outcome) -> None:
        """Keeps a cell's figures and displays, after its files."""
        slots = enumerate(outcome.figures, len(self._files))
        self._figures = [self._keep(slot, [figure]) for slot, figure in slots]
        if outcome.displays:
            slot = len(self._files) + len(self._figures)
            self._displays = self._keep(slot, [displays.stored_form(outcome.displays)])

    def report(self, outcome: Outcome, **of_the_attempt: Any) -> Report:
        return Report(
            limit=outcome.limit,
            truncated=outcome.truncated,
            cuts=dict(outcome.cuts),
            skipped_files=list(outcome.skipped_files),
            files=self._files,
            file_modes=dict(outcome.file_modes),
            file_errors=dict(outcome.file_errors),
            value=outcome.value,
            figures=self._figures,
            figures_dropped=outcome.figures_dropped,
            displays=self._displays,
            displays_dropped=outcome.displays_dropped,
            value_display=outcome.value_display,
            exception=outcome.exception,
            variables_lost=outcome.variables_lost,
            **of_the_attempt,
        )

    def _keep(self, slot: int, content: Iterable[bytes]) -> Part:
        with patience(ONCE_BEGUN):
            part = self._claim.file(slot, content)
        self.stored_bytes += part.size
        return part
