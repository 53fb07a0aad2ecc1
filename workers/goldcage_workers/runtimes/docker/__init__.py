"""Medium risk on a host that already runs Docker: each action in a container under gVisor."""

from goldcage_workers.runtimes.docker.runtime import GvisorDocker

__all__ = ["GvisorDocker"]
