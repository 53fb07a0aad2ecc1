"""Tenants' images and build caches, and the jobs that build them."""
