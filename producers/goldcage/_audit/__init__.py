"""The audit log: an append-only, hash-chained record that outlives jobs and holds no payload."""

from goldcage._audit.entries import AuditEntry
from goldcage._audit.writer import AuditLog

__all__ = ["AuditEntry", "AuditLog"]
