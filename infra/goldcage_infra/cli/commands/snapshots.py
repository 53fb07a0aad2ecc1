"""`snapshots`: finding and deleting a tenant's snapshots."""

from typing import Annotated

import typer
from typer import Argument, BadParameter

from goldcage_infra.cli.commands.common import AsJson, Limit, Tenant, group, notice_more
from goldcage_infra.terminal import notice, print_json

app = group("List, inspect and delete a tenant's snapshots.")


@app.callback(invoke_without_command=True)
@app.command("list")
def list_snapshots(
    context: typer.Context, tenant: Tenant = "default", limit: Limit = 50, as_json: AsJson = False
) -> None:
    """List a tenant's snapshots, newest first."""
    if context.invoked_subcommand:
        if tenant != "default" or as_json:
            raise BadParameter(f"options go after `{context.invoked_subcommand}`")
        return
    from goldcage import Client
    from goldcage_infra.cli.views import snapshots as views

    with Client(tenant=tenant) as cage:
        found = cage.snapshots()
    shown = found[: limit or None]
    if as_json:
        print_json([each.model_dump(mode="json") for each in shown])
    else:
        views.print_list(shown)
    notice_more(iter(found[len(shown) :]), limit)


@app.command()
def show(
    name: Annotated[str, Argument(metavar="ID|NAME")],
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Show a snapshot."""
    from goldcage import Client
    from goldcage_infra.cli.views import snapshots as views

    with Client(tenant=tenant) as cage:
        snapshot = cage.snapshot(name)
    if as_json:
        print_json(snapshot.model_dump(mode="json"))
    else:
        views.print_snapshot(snapshot)


@app.command()
def delete(
    names: Annotated[list[str], Argument(metavar="ID|NAME")],
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Delete snapshots. Sessions and jobs that have started from them go on."""
    from goldcage import Client
    from goldcage_core.contract.snapshots import no_snapshot

    deleted = []
    try:
        with Client(tenant=tenant) as cage:
            for name in names:
                if not cage.delete_snapshot(name):
                    notice(no_snapshot(name))
                    continue
                deleted.append(name)
                if not as_json:
                    print(name, "deleted", flush=True)
    finally:
        if as_json:
            print_json({"deleted": deleted})
    raise typer.Exit(len(deleted) < len(names))
