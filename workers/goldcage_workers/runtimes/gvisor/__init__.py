"""Medium risk: each action under its own gVisor kernel, with `runsc` driven directly."""

from goldcage_workers.runtimes.gvisor.runtime import Gvisor

__all__ = ["Gvisor"]
