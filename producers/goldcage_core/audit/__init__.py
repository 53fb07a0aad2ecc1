"""The audit log: an append-only, hash-chained record that outlives jobs and holds no payload."""

from goldcage_core.audit.entries import AuditEntry, LedgerEntry
from goldcage_core.audit.writer import AuditLog, Staged

__all__ = ["AuditEntry", "AuditLog", "LedgerEntry", "Staged"]
