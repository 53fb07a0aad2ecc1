"""The package managers whose indexes a profile may grant."""

from typing import Literal, get_args

Manager = Literal["apt", "npm", "pip"]
MANAGERS: tuple[Manager, ...] = get_args(Manager)


def reason(manager: Manager) -> str:
    """Gives the reason of an egress decision that the grant allowed."""
    return f"a package index for {manager}"
