"""What several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

if TYPE_CHECKING:
    from goldcage_core.ledger import Ledger

AsJson = Annotated[bool, Option("--json", help="Write JSON.")]
Tenant = Annotated[str, Option(metavar="NAME", help="Whose jobs these are.")]


def open_ledger() -> "Ledger":
    from goldcage_core.config.settings import Settings
    from goldcage_core.ledger import Ledger

    return Ledger(Settings.load())


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, rich_markup_mode=None)
