"""`jobs`: finding jobs, looking into them and steering them."""

from collections.abc import Callable
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, BadParameter, Option

from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_infra.cli.commands.common import (
    AsJson,
    JobIds,
    Limit,
    for_each,
    group,
    notice_more,
    open_ledger,
)
from goldcage_infra.terminal import print_json

if TYPE_CHECKING:
    from goldcage_core.ledger import Ledger

app = group("List, inspect and steer jobs.")

JobId = Annotated[str, Argument(metavar="ID")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_jobs(
    context: typer.Context,
    status: Annotated[Status | None, Option(case_sensitive=False, metavar="STATUS")] = None,
    risk: Annotated[Risk | None, Option(case_sensitive=False)] = None,
    label: Annotated[list[str] | None, Option(metavar="NAME[=VALUE]", help="Repeatable.")] = None,
    tenant: Annotated[str | None, Option(metavar="NAME")] = None,
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's.")] = None,
    dead: Annotated[bool, Option("--dead", help="Only dead letters.")] = False,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List the jobs that match every filter, newest first."""
    if context.invoked_subcommand:
        # Ignoring them would let `jobs --tenant a replay --all` act on every tenant.
        if status or risk or label or tenant or session or dead or as_json:
            raise BadParameter(f"options go after `{context.invoked_subcommand}`")
        return
    from goldcage_infra.cli.views import jobs as job_views

    with open_ledger() as ledger:
        jobs = ledger.admin.jobs(
            status=status, risk=risk, tenant=tenant, session=session, labels=label or (), dead=dead
        )
        job_views.print_list(islice(jobs, limit or None), as_json=as_json)
        notice_more(jobs, limit)


@app.command()
def show(job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job, with its attempts on a timeline."""
    from goldcage_infra.cli.views import jobs as job_views

    with open_ledger() as ledger:
        job = job_views.describe(ledger, job_id)
    (print_json if as_json else job_views.print_job)(job)


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
) -> None:
    """Write a job's output, each stream to its own.

    Exits with 1 if some of a finished job's output is missing.
    """
    from goldcage import Client, Process
    from goldcage.cli_api import job_or_process
    from goldcage_infra.cli import outputs

    with Client() as cage:
        job, gaps = job_or_process(cage, job_id), list[int]()
        ends = follow or job.state().final
        with closing(job.logs(follow=follow)) as chunks:
            wrote = outputs.relay(chunks, gaps.append)
        if isinstance(job, Process):
            raise typer.Exit(ends and bool(gaps))
        if ends:
            result = job.result()
            if not outputs.to_terminal():
                outputs.check_written_once(wrote, result)
            raise typer.Exit(not outputs.tell_of_cuts(result))


@app.command()
def cancel(job_ids: JobIds, as_json: AsJson = False) -> None:
    """Stop jobs, queued or running."""

    def cancel_one(ledger: "Ledger", job_id: str) -> str:
        state = ledger.admin.cancel(job_id)
        return state if state.final else "stopping"

    for_each(job_ids, cancel_one, ("job_id", "status"), as_json)


@app.command()
def retry(job_ids: JobIds, as_json: AsJson = False) -> None:
    """Run finished jobs again, as new jobs."""
    for_each(job_ids, _rerun(replay=False), ("job_id", "new_job_id"), as_json)


@app.command()
def delete(job_ids: JobIds, as_json: AsJson = False) -> None:
    """Remove finished jobs, with their output and files."""

    def delete_one(ledger: "Ledger", job_id: str) -> str:
        ledger.admin.delete(job_id)
        return "deleted"

    for_each(job_ids, delete_one, ("job_id", "status"), as_json)


@app.command()
def replay(
    job_ids: Annotated[list[str] | None, Argument(metavar="ID")] = None,
    every: Annotated[bool, Option("--all", help="Replay every dead letter.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run dead letters again, as new jobs."""
    if bool(job_ids) == every:
        raise BadParameter("give either ids or --all")
    if not job_ids:
        with open_ledger() as ledger:
            job_ids = [job.id for job in ledger.admin.jobs(dead=True)][::-1]
    for_each(job_ids, _rerun(replay=True), ("job_id", "new_job_id"), as_json)


def _rerun(*, replay: bool) -> Callable[["Ledger", str], str]:
    from goldcage_core.config.settings import Settings
    from goldcage_core.policy import load_policy

    policy = load_policy(Settings.load().policy)

    def rerun(ledger: "Ledger", job_id: str) -> str:
        job = ledger.results.standing(job_id).job
        if replay and not (job.dead or job.child):
            raise GoldcageError(f"job {job_id} is not a dead letter; `jobs retry` runs it again")
        try:
            return ledger.retry(job_id, policy, replay=replay)
        except InvalidAction as error:
            if job.session:  # The job itself was refused, by its id.
                raise
            raise InvalidAction(f"job {job_id}: {error}") from None

    return rerun
