"""`sessions`: finding sessions, looking into them and closing them."""

from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from goldcage_core.errors import SessionNotFound
from goldcage_infra.cli.commands.common import AsJson, group, open_ledger
from goldcage_infra.terminal import notice, print_json

if TYPE_CHECKING:
    from goldcage_core.ledger import Ledger
    from goldcage_core.ledger.sessions.records import SessionRecord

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
    limit: Annotated[int, Option(min=0, max=10**9, help="The most to list; 0 is all.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the sessions that match every filter, newest first."""
    if context.invoked_subcommand:
        if state or tenant or as_json:
            raise BadParameter(f"options go after `{context.invoked_subcommand}`")
        return
    from goldcage_infra.cli.views import sessions as session_views

    with open_ledger() as ledger:
        found = _matching(ledger, state=state and state.value, tenant=tenant)
        shown = [session_views.summary(each) for each in islice(found, limit or None)]
        (print_json if as_json else session_views.print_list)(shown)
        if next(found, None):
            notice(f"there are more than {limit:,}; --limit 0 lists them all")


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
    done = []
    try:
        with open_ledger() as ledger:
            for session_id in session_ids:
                try:
                    done.append(
                        {"id": session_id, "state": ledger.sessions.close(session_id).state}
                    )
                except SessionNotFound as error:
                    notice(error)
                else:
                    if not as_json:
                        print(*done[-1].values(), flush=True)
    finally:
        if as_json:
            print_json(done)
    raise typer.Exit(len(done) < len(session_ids))


def _matching(ledger: "Ledger", **filters: Any) -> Iterator["SessionRecord"]:
    before = None
    while True:
        page = ledger.sessions.page(**filters, before=before, limit=100)
        yield from page.items
        if not (before := page.next):
            return
