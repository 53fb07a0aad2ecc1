"""The flags that say as whom, and where, a command works in a sandbox."""

from typing import Annotated

from typer import Option

User = Annotated[str | None, Option(metavar="NAME", help="`root`, or another user of the image.")]
Cwd = Annotated[str | None, Option(metavar="PATH", help="The working directory in the sandbox.")]
