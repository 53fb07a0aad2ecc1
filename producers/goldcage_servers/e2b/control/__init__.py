"""The routes that take a key: sandboxes' lives, snapshots and templates."""
