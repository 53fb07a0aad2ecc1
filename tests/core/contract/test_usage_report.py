"""A report of usage as CSV."""

import csv
import io
from datetime import date

import pytest

from goldcage_core.contract.usage_report import UsageFigures, UsageReport, UsageRow


def cells(row):
    span = {"since": date(2027, 1, 1), "until": date(2027, 1, 1)}
    report = UsageReport(version=1, by=["tenant", "risk"], rows=[row], total=UsageFigures(), **span)
    (found,) = csv.DictReader(io.StringIO(report.to_csv(), newline=""))
    return found


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", ' =A1&","'])
def test_no_name_is_a_formula(name):
    assert cells(UsageRow(tenant=name))["tenant"] == f"'{name}"


def test_numbers_are_plain():
    found = cells(UsageRow(tenant="a", cpu_seconds=0.000001, memory_mb_seconds=1e17))
    assert list(found.values()) == ["a", "", "0", "0", "0.000001", f"{10**17}", "0", "0", "0"]
