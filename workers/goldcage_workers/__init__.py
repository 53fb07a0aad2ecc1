"""The worker and its sandboxes. Private: run it with `goldcage worker`."""
