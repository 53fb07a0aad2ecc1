"""The host's end of the guest protocol. All that comes from a sandbox is hostile."""
