"""The command line and what operates a host. Private: use the `goldcage` command."""
