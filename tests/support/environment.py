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
CHOSEN_RUNSC = "GOLDCAGE_GVISOR_RUNSC"
"""Passed on everywhere, so that the tests can be run on another release of gVisor."""
DUMMY_AWS_KEYS = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}


def forget_the_users_fleet():
    for name in list(os.environ):
        if name.startswith("OTEL_") or name in THEIRS:
            del os.environ[name]
    os.environ["GOLDCAGE_CONFIG"] = os.devnull


def keep_aws_on_loopback(monkeypatch, **variables):
    """Leaves boto3 no key, file, proxy or metadata service to find. `variables` get `AWS_`."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    for name, value in {"EC2_METADATA_DISABLED": "true", **variables}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
