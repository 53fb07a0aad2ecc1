"""`goldcage setup --risk high`: takes a KVM host from nothing to serving."""

from goldcage_infra.setup.firecracker.installer import PACKAGES, install

__all__ = ["PACKAGES", "install"]
