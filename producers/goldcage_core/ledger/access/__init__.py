"""Who may use the gateway: keys, sign-ins and MCP connections."""
