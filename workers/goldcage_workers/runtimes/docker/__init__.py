"""The Docker driver, which runs each medium-risk action in a container under gVisor."""

from goldcage_workers.runtimes.docker.runtime import GvisorDocker

__all__ = ["GvisorDocker"]
