"""High risk: a Firecracker microVM for each action, always under the jailer."""

from goldcage_workers.sandboxes.firecracker.runtime import Firecracker

__all__ = ["Firecracker"]
