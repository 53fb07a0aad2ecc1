"""A report of usage, as a table, JSON or CSV."""

import sys

from goldcage_core.contract.usage_report import UsageFigures, UsageReport
from goldcage_infra.terminal import notice, print_json, print_table


def print_report(report: UsageReport, *, as_json: bool, as_csv: bool) -> None:
    if as_json:
        print_json(report.model_dump(mode="json"))
    elif as_csv:
        sys.stdout.write(report.to_csv())
    elif not report.rows:
        notice(f"nothing was used from {report.since} to {report.until}")
    else:
        rows = [[*(getattr(row, name) for name in report.by), *_cells(row)] for row in report.rows]
        if len(rows) > 1:
            rows.append(["(total)", *[""] * (len(report.by) - 1), *_cells(report.total)])
        print_table(report.columns, rows)


def _cells(figures: UsageFigures) -> list[str]:
    return [
        format(getattr(figures, name), ".2f" if field.annotation is float else "d")
        for name, field in UsageFigures.model_fields.items()
    ]
