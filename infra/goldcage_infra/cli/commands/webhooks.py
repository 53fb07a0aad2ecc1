"""`webhooks`: the tenants' signing secrets, and sending a webhook again."""

import math
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from goldcage_infra.cli.commands.common import AsJson, JobIds, for_each, group, open_ledger
from goldcage_infra.terminal import print_json, print_table

if TYPE_CHECKING:
    from goldcage_core.ledger import Ledger

app = group("Show and rotate the secrets that sign webhooks, and send one again.")

YEAR = 365 * 86_400


def _tenant(name: str) -> str:
    from goldcage_core.contract.options import check_name

    try:
        return check_name(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Tenant = Annotated[str, Argument(metavar="TENANT", callback=_tenant)]


@app.callback(invoke_without_command=True)
def count(context: typer.Context, as_json: AsJson = False) -> None:
    """Count the webhooks that are pending, delivered and given up."""
    if context.invoked_subcommand:
        return
    from goldcage_core.ledger.webhooks.outbox import Outbox

    with open_ledger() as ledger:
        totals = Outbox(ledger.connection).totals()
    if as_json:
        print_json(totals)
    else:
        print_table(list(totals), [list(totals.values())])


@app.command()
def secret(tenant: Tenant) -> None:
    """Print the secret that signs a tenant's webhooks."""
    from goldcage_core.ledger.webhooks.outbox import Outbox

    with open_ledger() as ledger:
        print(Outbox(ledger.connection).secrets(tenant)[0])


@app.command()
def rotate(
    tenant: Tenant,
    overlap: Annotated[
        float, Option(min=0, max=YEAR, help="Seconds for which the old secret signs too.")
    ] = 86_400,
) -> None:
    """Give a tenant a new secret, and print it."""
    from goldcage_core.ledger.webhooks.outbox import Outbox

    if math.isnan(overlap):
        raise typer.BadParameter("must be a number of seconds", param_hint="--overlap")
    with open_ledger() as ledger:
        print(Outbox(ledger.connection).rotate(tenant, overlap))


@app.command()
def resend(job_ids: JobIds, as_json: AsJson = False) -> None:
    """Send finished jobs' webhooks again."""
    from goldcage_core.ledger.webhooks.outbox import Outbox

    def resend_one(ledger: "Ledger", job_id: str) -> str:
        Outbox(ledger.connection).resend(job_id)
        return "pending"

    for_each(job_ids, resend_one, ("job_id", "webhook"), as_json)
