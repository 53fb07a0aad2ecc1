"""`storage`: how much room Redis and the store have, who holds it, and freeing a tenant's."""

from typing import Annotated

import typer
from typer import Argument, Option

from goldcage_infra.cli.commands.common import AsJson, Limit, group, notice_more, open_ledger
from goldcage_infra.terminal import notice, print_json

app = group("See who holds the room in Redis and the store, and free it.")

Whose = Annotated[str, Argument(metavar="TENANT")]
_ALL = 10**9


@app.callback(invoke_without_command=True)
@app.command("list")
def list_holders(context: typer.Context, limit: Limit = 20, as_json: AsJson = False) -> None:
    """Show the room, and the tenants that hold the most."""
    if context.invoked_subcommand:
        return
    from goldcage_infra.cli.views import storage as views

    limit = limit or _ALL
    with open_ledger() as ledger:
        found = ledger.storage.standing(limit + 1)
    standing = found.model_copy(update={"holders": found.holders[:limit]})
    if as_json:
        print_json(views.standing_json(standing))
    else:
        views.print_standing(standing)
    notice_more(iter(found.holders[limit:]), limit)


@app.command()
def show(tenant: Whose, as_json: AsJson = False) -> None:
    """Show what one tenant holds, with its uploads, images and snapshots."""
    from goldcage_infra.cli.views import storage as views

    with open_ledger() as ledger:
        uploads = ledger.storage.uploads(tenant)
        images, cached = ledger.storage.images(tenant), ledger.storage.cached_bytes(tenant)
        snapshots, saved = ledger.storage.snapshots(tenant), ledger.storage.saved_sessions(tenant)
        (holder,) = ledger.storage.standing(tenant=tenant).holders
    if as_json:
        kept = views.images_json(images, cached) | views.snapshots_json(snapshots, saved)
        print_json(views.tenant_json(holder, uploads) | kept)
    else:
        views.print_tenant(holder, uploads)
        views.print_images(images, cached)
        views.print_snapshots(snapshots, saved)


@app.command()
def free(
    tenant: Whose,
    cancel: Annotated[
        bool, Option("--cancel", help="First cancel its unfinished jobs and close its sessions.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a tenant's finished jobs, uploads, snapshots, images and named batches, for good."""
    from goldcage_infra.cli.views import storage as views

    with open_ledger() as ledger:
        freed = ledger.storage.free(tenant, cancel=cancel)
    if as_json:
        print_json(freed.model_dump(mode="json"))
    else:
        views.print_freed(freed)
    if freed.unfinished:
        mend = "run this again once they have stopped" if cancel else "--cancel ends them"
        notice(f"unfinished jobs were left: {freed.unfinished:,}; {mend}")
