"""Sums of usage, in the figures that a report has."""

FIGURES = ("cpu_seconds", "memory_mb_seconds", "session_seconds", "egress_bytes", "stored_bytes")


def summed(*usages):
    """Each is a `Usage`, a report's figures or an audit entry's. All count whole microseconds."""
    given = [each if isinstance(each, dict) else vars(each) for each in usages]
    return {name: round(sum(each.get(name, 0) for each in given), 6) for name in FIGURES}
