"""Snapshots: their records, and who refers to what they keep in the store."""
