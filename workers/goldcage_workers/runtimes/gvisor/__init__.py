"""The gVisor runtime, which gives each medium-risk action a kernel of its own, through `runsc`."""

from goldcage_workers.runtimes.gvisor.runtime import Gvisor

__all__ = ["Gvisor"]
