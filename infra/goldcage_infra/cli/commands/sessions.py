"""`sessions`: finding, saving and closing sessions, and reaching their files and ports."""

from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, BadParameter, Option

from goldcage_core.errors import GoldcageError, HostError
from goldcage_infra.cli.commands.common import (
    AsJson,
    Limit,
    Tenant,
    for_each,
    group,
    notice_more,
    open_ledger,
)
from goldcage_infra.cli.commands.sandbox_options import Cwd, User
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import notice, one_line, print_json

app = group("List, inspect, save and close sessions, and reach their files and ports.")

State = StrEnum("State", "live opening open paused closed expired lost")


@app.callback(invoke_without_command=True)
@app.command("list")
def list_sessions(
    context: typer.Context,
    state: Annotated[
        State | None,
        Option(case_sensitive=False, help="`live` is opening or open; `paused` is open too."),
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
    """Show a session, its running processes and its latest steps."""
    from goldcage_infra.cli.views import sessions as session_views

    with open_ledger() as ledger:
        session = session_views.describe(ledger, session_id)
    (print_json if as_json else session_views.print_session)(session)


@app.command()
def upload(
    session_id: Annotated[str, Argument(metavar="ID")],
    local: Annotated[Path, Argument(metavar="LOCAL")],
    remote: Annotated[str, Argument(metavar="REMOTE")],
    user: User = None,
    cwd: Cwd = None,
    tenant: Tenant = "default",
) -> None:
    """Copy a file or a folder into a session. A folder merges into one that is there."""
    from goldcage import Client

    with Client(tenant=tenant) as cage:
        cage.attach(session_id).upload(local, remote, user=user, cwd=cwd)


@app.command()
def download(
    session_id: Annotated[str, Argument(metavar="ID")],
    remote: Annotated[str, Argument(metavar="REMOTE")],
    local: Annotated[Path, Argument(metavar="LOCAL")],
    user: User = None,
    cwd: Cwd = None,
    tenant: Tenant = "default",
) -> None:
    """Copy a file or a folder out of a session. Links that lead outside it are left out."""
    from goldcage import Client
    from goldcage_infra.cli.outputs import tell_what_is_left_out

    with Client(tenant=tenant) as cage:
        try:
            left_out = cage.attach(session_id).download(remote, local, user=user, cwd=cwd)
        except OSError as error:
            if isinstance(error, GoldcageError):
                raise
            raise HostError(f"cannot save {local}: {error.strerror}") from None
    tell_what_is_left_out(left_out, local)


@app.command()
def forward(
    session_id: Annotated[str, Argument(metavar="ID")],
    pairs: Annotated[
        list[str], Argument(metavar="LOCAL:PORT", help="A LOCAL of 0 picks a free port.")
    ],
    address: Annotated[
        str, Option(help="Where to listen. Whoever can reach it needs no key.")
    ] = "127.0.0.1",
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Carry TCP from ports of this host to ports in a session, until Ctrl-C."""
    from goldcage import Client
    from goldcage.cli_api import check_open
    from goldcage_infra.cli import forwarding

    exit_on_signals()
    try:
        wanted = [forwarding.pair(each) for each in pairs]
    except ValueError as error:
        raise BadParameter(str(error)) from None
    if not address:  # To a socket, that would mean every address.
        raise BadParameter("it is empty; give one, or leave it out", param_hint="--address")
    with Client(tenant=tenant) as cage:
        check_open(session := cage.attach(session_id))
        listeners = [(forwarding.listen(address, local), port) for local, port in wanted]
        for listener, port in listeners:
            host, local = listener.getsockname()[:2]
            if as_json:
                print_json({"address": host, "local": local, "port": port})
            else:
                print(f"{f'[{host}]' if ':' in host else host}:{local} -> {port}", flush=True)
        forwarding.Forwarder(session).serve(listeners)


@app.command()
def url(
    session_id: Annotated[str, Argument(metavar="ID")],
    port: Annotated[int, Argument(metavar="PORT", min=1, max=65535)],
    expires: Annotated[float, Option(help="Seconds for which it works.")] = 3600,
    tenant: Tenant = "default",
) -> None:
    """Print an address for HTTP and WebSockets on a session's port. It needs no key."""
    from goldcage import Client

    with Client(tenant=tenant) as cage:
        print(one_line(cage.attach(session_id).url(port, expires=expires)))


@app.command()
def snapshot(
    session_id: Annotated[str, Argument(metavar="ID")],
    name: Annotated[str | None, Option(help="It moves here from any that has it.")] = None,
    keep: Annotated[float | None, Option(help="Seconds that it is kept, if not 30 days.")] = None,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Save a session's memory, processes and files, and print the snapshot's id."""
    from goldcage import Client

    exit_on_signals()
    with Client(tenant=tenant) as cage:
        taken = cage.attach(session_id).snapshot(name, keep)
    if as_json:
        print_json(taken.model_dump(mode="json"))
    else:
        print(one_line(taken.id))
    if not taken.memory:
        notice(f"it holds files alone, as {taken.runtime} cannot save memory or processes")


@app.command()
def fork(
    session_id: Annotated[str, Argument(metavar="ID")],
    count: Annotated[int, Option(help="How many copies.")] = 1,
    wait: Annotated[float | None, Option(help="Seconds to wait for all of them.")] = None,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Open copies of a session, and print their ids."""
    from goldcage import Client

    exit_on_signals()
    with Client(tenant=tenant) as cage:
        copies = [each.info() for each in cage.attach(session_id).fork(count, wait=wait)]
    if as_json:
        print_json([each.model_dump(mode="json") for each in copies])
    else:
        print(*(one_line(each.id) for each in copies), sep="\n")
    for why in {each.memory_lost for each in copies if each.memory_lost}:
        notice(f"a copy has the files alone: {why}")


@app.command()
def pause(session_id: Annotated[str, Argument(metavar="ID")], tenant: Tenant = "default") -> None:
    """Save a session and free its worker. Its next use resumes it."""
    from goldcage import Client

    exit_on_signals()
    with Client(tenant=tenant) as cage:
        cage.attach(session_id).pause()


@app.command()
def close(
    session_ids: Annotated[list[str], Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Destroy sessions' sandboxes, and cancel their unfinished steps."""
    for_each(
        session_ids, lambda ledger, id: ledger.sessions.close(id).state, ("id", "state"), as_json
    )
