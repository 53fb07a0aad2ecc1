"""The low-risk runtime: each action in namespaces of its own, on the host's kernel."""

from goldcage_workers.runtimes.bubblewrap.runtime import Bubblewrap

__all__ = ["Bubblewrap"]
