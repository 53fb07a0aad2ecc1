from tests.workers.images.conftest import cli, dockerd, policy, usual_umask

__all__ = ["cli", "dockerd", "policy", "usual_umask"]
