"""The sandbox provider for Inspect, which loads this package by its entry point."""

from goldcage._inspect.provider import GoldcageSandbox

__all__ = ["GoldcageSandbox"]
