"""One attempt at a job, with its plan, lease, log, spans and audit entry."""
