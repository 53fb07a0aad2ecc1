"""Builds images: from a list of packages, from Docker, or from Nix."""
