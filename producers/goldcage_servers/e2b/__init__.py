"""E2B's protocols, so that its SDKs work unchanged. A sandbox of theirs is a session of ours."""
