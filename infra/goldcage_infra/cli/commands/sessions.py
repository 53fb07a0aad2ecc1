"""`sessions`: finding sessions, looking into them and closing them."""

from enum import StrEnum
from itertools import islice
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from goldcage_infra.cli.commands.common import (
    AsJson,
    Limit,
    for_each,
    group,
    notice_more,
    open_ledger,
)
from goldcage_infra.terminal import print_json

app = group("List, inspect and close sessions.")

State = StrEnum("State", "live opening open closed expired lost")


@app.callback(invoke_without_command=True)
@app.command("list")
def list_sessions(
    context: typer.Context,
    state: Annotated[
        State | None, Option(case_sensitive=False, help="`live` is opening or open.")
    ] = None,
    tenant: Annotated[str | None, Option(metavar="NAME")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the sessions that match every filter, newest first."""
    if context.invoked_subcommand:
        if state or tenant or as_json:
            raise BadParameter(f"options go after `{context.invoked_subcommand}`")
        return
    from goldcage_core.ledger.paging import every
    from goldcage_infra.cli.views import sessions as session_views

    with open_ledger() as ledger:
        found = every(ledger.sessions.page, state=state and state.value, tenant=tenant)
        shown = [session_views.summary(each) for each in islice(found, limit or None)]
        (print_json if as_json else session_views.print_list)(shown)
        notice_more(found, limit)


@app.command()
def show(session_id: Annotated[str, Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Show a session and its latest steps."""
    from goldcage_infra.cli.views import sessions as session_views

    with open_ledger() as ledger:
        session = session_views.describe(ledger, session_id)
    (print_json if as_json else session_views.print_session)(session)


@app.command()
def close(
    session_ids: Annotated[list[str], Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Destroy sessions' sandboxes, and cancel their unfinished steps."""
    for_each(
        session_ids, lambda ledger, id: ledger.sessions.close(id).state, ("id", "state"), as_json
    )
