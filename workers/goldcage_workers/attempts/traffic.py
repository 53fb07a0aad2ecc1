"""What an attempt's egress proxy must clear before traffic leaves the host."""

from goldcage_core.contract.result import EgressDecision
from goldcage_core.errors import GoldcageError
from goldcage_workers.attempts.audit import AttemptAudit
from goldcage_workers.attempts.lease import Lease


class Traffic:
    """The proxy's observer. Traffic leaves only once it is on record, and while the lease holds.

    So a killed worker leaves a record of what its actions reached, and a thawed one clears nothing
    more for a job that has been taken from it.
    """

    def __init__(self, audit: AttemptAudit, lease: Lease) -> None:
        self._audit, self._lease = audit, lease

    def decided(self, decision: EgressDecision) -> None:
        try:
            self._audit.egress(decision)
        except GoldcageError as error:
            self._lease.excuse(f"its traffic could not be put on record: {error}")

    def may_send(self) -> bool:
        return self._lease.wait_until_held()
