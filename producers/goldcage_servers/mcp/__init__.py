"""The MCP server: a model's tools over one session, on stdio or at the gateway's /mcp."""
