"""The HTTP API. Only `wire` and `settings` may be imported without the `gateway` extra."""
