"""`usage`: what tenants have used."""

from datetime import date
from enum import StrEnum
from typing import Annotated, Any

from typer import BadParameter, Option

from goldcage_infra.cli.commands.common import AsJson, open_ledger

By = StrEnum("By", "tenant day risk")


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise BadParameter("write a day as YYYY-MM-DD") from None


def usage(
    tenant: Annotated[str | None, Option(metavar="NAME", help="Only this tenant's.")] = None,
    since: Annotated[
        date | None,
        Option(metavar="DAY", parser=_day, help="The first day, in UTC. 31 days if unsaid."),
    ] = None,
    until: Annotated[
        date | None, Option(metavar="DAY", parser=_day, help="The last day. Today if unsaid.")
    ] = None,
    by: Annotated[
        list[By] | None, Option(case_sensitive=False, help="Repeatable. All three if unsaid.")
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Write CSV.")] = False,
) -> None:
    """Show what tenants have used, by tenant, day and risk."""
    if as_json and as_csv:
        raise BadParameter("give --json or --csv, not both")
    from goldcage_core.config.settings import Settings
    from goldcage_infra.cli.views import usage as usage_views

    asked: dict[str, Any] = {"tenant": tenant, "since": since, "until": until}
    asked["by"] = [each.value for each in by or By]
    settings = Settings.load()
    if settings.url:
        from goldcage.cli_api import usage_from

        report = usage_from(settings.url, settings, **asked)
    else:
        with open_ledger() as ledger:
            report = ledger.usage.report(**asked)
    usage_views.print_report(report, as_json=as_json, as_csv=as_csv)
