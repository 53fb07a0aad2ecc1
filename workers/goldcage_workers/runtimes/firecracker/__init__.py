"""The high-risk runtime: a Firecracker microVM for each action, always under the jailer."""

from goldcage_workers.runtimes.firecracker.runtime import Firecracker

__all__ = ["Firecracker"]
