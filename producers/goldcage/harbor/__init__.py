"""The environment for Harbor: `harbor run --env goldcage.harbor:GoldcageEnvironment`."""

from goldcage.harbor.environment import GoldcageEnvironment

__all__ = ["GoldcageEnvironment"]
