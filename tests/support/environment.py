"""Keeps tests and benchmarks away from a developer's own fleet, store, audit log or collector."""

import os

THEIRS = (
    "GOLDCAGE_REDIS_URL",
    "GOLDCAGE_URL",
    "GOLDCAGE_KEY",
    "GOLDCAGE_POLICY",
    "GOLDCAGE_STORE",
    "GOLDCAGE_AUDIT_SPOOL",
    "GOLDCAGE_AUDIT_ARCHIVE",
)


def forget_the_users_fleet():
    for name in list(os.environ):
        if name.startswith("OTEL_") or name in THEIRS:
            del os.environ[name]
    os.environ["GOLDCAGE_CONFIG"] = os.devnull
