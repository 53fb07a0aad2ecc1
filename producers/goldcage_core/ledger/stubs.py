"""What Redis keeps of every job, archived or not: enough to list it, and to know whose it is."""

from typing import Annotated, Any

from pydantic import model_validator

from goldcage_core.contract.action import Kind
from goldcage_core.contract.status import Status
from goldcage_core.contract.tolerance import OrUnknown, ReportedRisk, final_if
from goldcage_core.ledger.records import Delivery, Stored

STUB_FORMAT = 3
"""The version of an archived job's record. Earlier releases then say that they cannot read it."""


class Stub(Stored):
    """The part of a job's record that stays in Redis. The fields are as in `Record`."""

    version: int
    id: str
    finished: int | None = None
    state: Annotated[Status, final_if("finished")]
    tenant: str
    risk: ReportedRisk
    kind: Annotated[Kind, OrUnknown]
    labels: dict[str, str]
    created: int
    expires: int | None = None
    key: str | None = None
    error: str | None = None
    dead: bool = False
    parent: str | None = None
    child: str | None = None
    session: str | None = None
    op: str | None = None
    terminal: tuple[int, int] | None = None
    pid: int | None = None
    delivery: Delivery | None = None
    tries: int = 0
    """How many attempts it has had."""
    exit_code: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_whole_record(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and (attempts := given.get("attempts"))):
            return given
        last = attempts[-1]
        code = last.get("exit_code") if last["ending"] == given["state"] else None
        return given | {"tries": len(attempts), "exit_code": code}
