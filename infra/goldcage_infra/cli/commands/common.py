"""What several commands share."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from goldcage_core.errors import ConfigError, GoldcageError
from goldcage_infra.terminal import notice, print_json

if TYPE_CHECKING:
    from goldcage_core.ledger import Ledger

AsJson = Annotated[bool, Option("--json", help="Write JSON.")]
JobIds = Annotated[list[str], Argument(metavar="ID")]
Limit = Annotated[int, Option(min=0, max=10**9, help="The most to list; 0 is all.")]
Tenant = Annotated[str, Option(metavar="NAME", help="Whose jobs these are.")]


def open_ledger() -> "Ledger":
    """Opens the ledger of the fleet that the settings name."""
    from goldcage_core.config.settings import Settings
    from goldcage_core.ledger import Ledger

    return Ledger(Settings.load())


def group(summary: str) -> typer.Typer:
    """Makes a command that has subcommands."""
    return typer.Typer(help=summary, rich_markup_mode=None)


def notice_more(rest: Iterator[object], limit: int) -> None:
    """Says so if a list that was cut at `limit` has more."""
    if next(rest, None):
        notice(f"there are more than {limit:,}; --limit 0 lists them all")


def for_each(
    ids: Iterable[str],
    act: Callable[["Ledger", str], str],
    fields: tuple[str, str],
    as_json: bool,
) -> None:
    """Acts on each id and prints the outcome; `fields` names the two in JSON.

    It goes on past one that is refused, as `rm` does, but not past a fault of the fleet's.
    A refusal must say which id it is about.
    """
    done, refused = [], False
    try:
        with open_ledger() as ledger:
            for each in ids:
                try:
                    outcome = each, act(ledger, each)
                except GoldcageError as error:
                    if error.retryable or isinstance(error, ConfigError):
                        raise
                    notice(error)
                    refused = True
                else:
                    done.append(dict(zip(fields, outcome, strict=True)))
                    if not as_json:
                        print(*outcome, flush=True)
    finally:
        if as_json:
            print_json(done)
    raise typer.Exit(refused)
