"""The runtimes, and the host's side of the talk with a sandbox."""
