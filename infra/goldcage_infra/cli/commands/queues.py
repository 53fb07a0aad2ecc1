"""`queues`: how each risk's queue stands, and pausing it."""

from typing import Annotated

import typer
from typer import Argument

from goldcage_core.contract.status import Risk
from goldcage_infra.cli.commands.common import AsJson, group, open_ledger
from goldcage_infra.terminal import duration, notice, print_json, print_table

app = group("Look at the queues, pause and resume them.")

HOLDERS = 5

Queue = Annotated[Risk, Argument(case_sensitive=False, metavar="RISK")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_queues(context: typer.Context, as_json: AsJson = False) -> None:
    """Show each queue's depth and oldest wait, the workers, and the room for storage."""
    if context.invoked_subcommand:
        return
    from goldcage_core.ledger.jobs.queues import no_pool
    from goldcage_core.ledger.jobs.whole_workers import whole_workers
    from goldcage_infra.cli.views import storage as storage_views

    with open_ledger() as ledger:
        overview, workers = ledger.admin.overview(), whole_workers(ledger.admin.workers())
        storage = ledger.storage.standing(HOLDERS)
    ready = [worker.queue for worker in workers if worker.state == "ready"]
    if as_json:
        print_json(
            {
                "queues": [
                    queue.model_dump(mode="json") | {"workers": ready.count(queue.risk)}
                    for queue in overview.queues
                ],
                "workers": [worker.model_dump(mode="json") for worker in workers],
                "dead_letters": overview.dead_letters,
                "storage": storage_views.standing_json(storage),
            }
        )
        return

    print_table(
        ("queue", "state", "queued", "delayed", "running", "oldest wait", "workers", "sessions"),
        (
            (
                queue.risk,
                "paused" if queue.paused else "open",
                queue.queued,
                queue.delayed,
                queue.running,
                duration(queue.oldest_wait) if queue.queued else None,
                ready.count(queue.risk),
                queue.sessions,
            )
            for queue in overview.queues
        ),
    )
    if workers:
        print()
        print_table(
            ("worker", "queue", "runtime", "state", "busy", "warm", "sessions", "problem"),
            (
                (
                    *(w.id, w.queue, w.runtime, w.state, f"{w.busy}/{w.slots}", w.warm),
                    *(f"{w.sessions}/{w.sessions + w.session_room}", w.problem),
                )
                for w in workers
            ),
        )
    print()
    storage_views.print_standing(storage)
    for queue in overview.queues:
        if queue.queued and queue.risk not in ready:
            notice(no_pool(queue.risk))
    if overview.dead_letters:
        notice(f"dead letters: {overview.dead_letters:,}; `goldcage jobs --dead` lists them")


@app.command()
def pause(risk: Queue) -> None:
    """Start no more of this queue's jobs.

    Running jobs go on, and new ones are still accepted.
    """
    with open_ledger() as ledger:
        ledger.admin.pause(risk)


@app.command()
def resume(risk: Queue) -> None:
    """Start this queue's jobs again."""
    with open_ledger() as ledger:
        ledger.admin.pause(risk, paused=False)
