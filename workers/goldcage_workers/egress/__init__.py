"""An action's one way out: a proxy that keeps it to its profile's hosts, and holds its secrets."""

from goldcage_workers.egress.proxy import EgressProxy

__all__ = ["EgressProxy"]
