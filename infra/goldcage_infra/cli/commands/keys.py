"""`keys`: who may use the gateway."""

import re
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from goldcage_infra.cli.commands.common import AsJson, group, open_ledger
from goldcage_infra.terminal import clock, notice, print_json, print_table, stamp

if TYPE_CHECKING:
    from goldcage_core.ledger.access.keys import Key

app = group("Create, list and revoke the gateway's keys.")

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@app.callback(invoke_without_command=True)
@app.command("list")
def list_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """List the keys and their last use, revoked and expired ones too."""
    if context.invoked_subcommand:
        if as_json:
            raise BadParameter(f"options go after `{context.invoked_subcommand}`")
        return
    from goldcage_core.contract.times import moment
    from goldcage_core.ledger.access.keys import Keys

    with open_ledger() as ledger:
        keys = Keys(ledger.connection).list()
    if as_json:
        print_json([_describe(key) for key in keys])
        return
    rows = [
        (
            key.id,
            key.tenant,
            "operator" if key.operator else "tenant",
            clock(moment(key.created)),
            *(at and clock(moment(at)) for at in (key.revoked, key.expires, key.used)),
            key.note,
        )
        for key in keys
    ]
    print_table(("id", "tenant", "role", "created", "revoked", "expires", "used", "note"), rows)


@app.command()
def create(
    tenant: Annotated[str | None, Argument(metavar="TENANT")] = None,
    operator: Annotated[
        bool, Option("--operator", help="It sees every tenant's jobs, and steers the fleet.")
    ] = False,
    note: Annotated[str, Option(metavar="TEXT", help="What it is for.")] = "",
    expires: Annotated[
        str | None,
        Option(metavar="WHEN", help="When it ends: after 90m, 12h or 30d, or at 2030-01-31."),
    ] = None,
    e2b: Annotated[bool, Option("--e2b", help="Spell it as E2B's older SDKs demand.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It is never shown again."""
    if tenant is None and not operator:
        raise BadParameter("give a TENANT, or --operator")
    from goldcage_core.ledger.access.keys import Keys, e2b_spelling

    with open_ledger() as ledger:
        name = "default" if tenant is None else tenant
        seconds = None if expires is None else _seconds_until(expires)
        key, secret = Keys(ledger.connection).create(
            name, operator=operator, note=note, expires_in=seconds
        )
    secret = e2b_spelling(secret) if e2b else secret
    if as_json:
        print_json(_describe(key) | {"key": secret})
    else:
        print(secret, flush=True)
        notice(f"that key is not shown again; `goldcage keys revoke {key.id}` ends it")


@app.command()
def revoke(
    key_id: Annotated[str, Argument(metavar="ID", help="The key's id, or the key itself.")],
    as_json: AsJson = False,
) -> None:
    """End a key at once, with its open requests and console sign-ins. Its jobs run on."""
    from goldcage_core.ledger.access.keys import Keys

    with open_ledger() as ledger:
        key = Keys(ledger.connection).revoke(key_id)
    if as_json:
        print_json(_describe(key))
    else:
        print(key.id, "revoked")


def _seconds_until(when: str) -> float:
    """Reads a length of time, or an ISO 8601 time, which is local unless it names a zone."""
    # Up to 7 digits, so that 20300131 is a date.
    found = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) *([a-z]*)", when.strip())
    if found and found[2] in _UNITS:
        return float(found[1]) * _UNITS[found[2]]
    try:
        return datetime.fromisoformat(when.strip()).timestamp() - time.time()
    except (ValueError, OverflowError):
        raise BadParameter(
            "write such as 90m, 12h, 30d, 2030-01-31 or 2030-01-31T18:00Z", param_hint="--expires"
        ) from None


def _describe(key: "Key") -> dict[str, Any]:
    from goldcage_core.contract.times import moment

    return key.model_dump(include={"id", "tenant", "operator", "note"}) | {
        "created_at": stamp(moment(key.created)),
        "revoked_at": key.revoked and stamp(moment(key.revoked)),
        "expires_at": key.expires and stamp(moment(key.expires)),
        "used_at": key.used and stamp(moment(key.used)),
    }
