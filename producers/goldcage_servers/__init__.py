"""The producers that listen: the gateway, its console and the MCP server. Private."""
