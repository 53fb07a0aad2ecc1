"""Usage: what the caller's tenant has used, or for an operator, every tenant."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from goldcage_core.contract.usage_report import GROUPINGS, Grouping, UsageReport
from goldcage_core.explain import AnyCase
from goldcage_servers.gateway.deps import Fleet, Who
from goldcage_servers.gateway.fragments import TenantFilter
from goldcage_servers.gateway.problems import Problem

router = APIRouter(prefix="/v1/usage", tags=["usage"])


@router.get(
    "",
    response_model=UsageReport,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
async def get_usage(
    caller: Who,
    gateway: Fleet,
    tenant: TenantFilter = None,
    since: Annotated[date | None, Query(description="The first day. 31 days if unsaid.")] = None,
    until: Annotated[date | None, Query(description="The last day. Today if unsaid.")] = None,
    by: Annotated[list[Grouping], Query(max_length=3, description="All three if unsaid.")] = [],  # noqa: B006
    format: Annotated[Literal["json", "csv"], Query(), AnyCase] = "json",
) -> Response:
    """Sums usage by tenant, day (in UTC) and risk. A tenant's key sees only its own."""
    if tenant and not caller.sees(tenant):  # An empty report would say that it used nothing.
        raise Problem(403, "another tenant's usage needs an operator's key; leave `tenant` out")
    whose = (tenant or None) if caller.operator else caller.tenant

    def answer() -> Response:
        counts = gateway.ledger.usage
        report = counts.report(tenant=whose, since=since, until=until, by=by or GROUPINGS)
        if format == "json":
            return Response(report.model_dump_json() + "\n", media_type="application/json")
        saved_as = f'attachment; filename="usage-{report.since}-{report.until}.csv"'
        return Response(report.to_csv(), 200, {"Content-Disposition": saved_as}, "text/csv")

    return await gateway.call(answer)
