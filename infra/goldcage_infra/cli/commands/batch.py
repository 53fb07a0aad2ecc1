"""`batch` and `batches`: a file of actions, and the named batches that can be resumed."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_infra.cli.commands.common import AsJson, Tenant, group
from goldcage_infra.signals import exit_on_signals, uninterrupted
from goldcage_infra.terminal import clock, counts, notice, print_json, print_table, stamp

if TYPE_CHECKING:
    from goldcage import Client

app = typer.Typer()
batches = group("List and delete named batches.")


@app.command()
def batch(
    file: Annotated[str, Argument(metavar="FILE", help="One action a line; - is standard input.")],
    name: Annotated[
        str | None, Option(help="Keep the batch, so that the same command resumes it.")
    ] = None,
    unordered: Annotated[
        bool, Option("--unordered", help="Write results as they finish, not in the file's order.")
    ] = False,
    share_kernel: Annotated[
        bool, Option("--share-kernel", help="Let the actions take turns in kept sandboxes.")
    ] = False,
    tenant: Tenant = "default",
) -> None:
    """Run a JSON Lines file of actions.

    Results go to standard output as JSON Lines. Exits with 0 once every action has one,
    whatever its status.
    """
    from goldcage_core.config.settings import Settings
    from goldcage_core.policy import load_policy
    from goldcage_infra.cli import private_fleet
    from goldcage_infra.cli.batch_file import read_batch
    from goldcage_infra.embedded import reach

    exit_on_signals()
    settings = Settings.load()
    with ExitStack() as stack:
        try:
            source = stack.enter_context(open(0 if file == "-" else file, "rb"))
        except OSError as error:
            raise InvalidAction(f"cannot read {file}: {error.strerror}") from None
        title = "standard input" if file == "-" else file
        policy = None if settings.url else load_policy(settings.policy)  # A gateway has its own.
        # A row's key and keep hold for as long as the batch does.
        unhonoured = partial(private_fleet.unhonoured, options=["webhook", "snapshot"])
        objection = unhonoured if private_fleet.needed(settings) else None
        rows = stack.enter_context(read_batch(source, title, policy, tenant, objection))
        if not rows.count:
            notice(f"{title} holds no actions")
            return
        url = settings.url or stack.enter_context(
            reach(settings, rows.risks, durable=name is not None, jobs=rows.count)
        )
        from goldcage import Client
        from goldcage.server_api import named_batches
        from goldcage_core.ledger import Ledger
        from goldcage_infra.cli.views.batch_progress import tally

        if not settings.url:
            with Ledger(Settings.load(redis_url=url)) as ledger:
                rows.check_images(ledger.admin.images())
        cage = stack.enter_context(Client(url, tenant=tenant))
        known = named_batches(cage) if name else ()
        earlier = next((each.delivered for each in known if each.name == name), {})
        results = cage.map(rows, ordered=not unordered, name=name, share_kernel=share_kernel)
        with tally(rows.count, earlier) as count, closing(results):
            for result in results:
                row = result.to_json()
                with uninterrupted():  # Half a line would spoil the file that it is added to.
                    print_json(row)
                    count(result)


@batches.callback(invoke_without_command=True)
@batches.command("list")
def list_batches(context: typer.Context, as_json: AsJson = False) -> None:
    """List the named batches."""
    if context.invoked_subcommand:
        return
    from goldcage.server_api import named_batches

    with _client() as cage:
        found = named_batches(cage, everyones=True)
    if as_json:
        print_json([asdict(each) | {"created_at": stamp(each.created_at)} for each in found])
        return
    print_table(
        ("name", "tenant", "created", "undelivered", "delivered"),
        (
            (
                each.name,
                each.tenant,
                clock(each.created_at),
                each.undelivered,
                counts(each.delivered),
            )
            for each in found
        ),
    )


@batches.command()
def delete(name: str, tenant: Tenant = "default") -> None:
    """Forget a named batch, and cancel its unfinished jobs."""
    from goldcage.server_api import named_batches
    from goldcage_core.explain import nearest, quote

    with _client(tenant) as cage:
        names = [each.name for each in named_batches(cage)]
        if name not in names:
            raise GoldcageError(f"no batch is named {quote(name)}; {nearest(name, names)}")
        cage.delete_batch(name)


@contextmanager
def _client(tenant: str = "default") -> Iterator["Client"]:
    """Connects to the fleet. With none running, it finds the batches that private fleets left."""
    from goldcage import Client
    from goldcage_core.config.settings import Settings
    from goldcage_infra.embedded import reach

    settings = Settings.load()
    with (
        nullcontext(settings.url) if settings.url else reach(settings, (), durable=True) as url,
        Client(url, tenant=tenant) as cage,
    ):
        yield cage
