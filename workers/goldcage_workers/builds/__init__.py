"""Builds tenants' images from Dockerfiles and registries, in sandboxes."""
