"""The sandbox provider for Inspect, which loads this package by its entry point."""

from goldcage.inspect_ai.provider import GoldcageSandbox

__all__ = ["GoldcageSandbox"]
