"""The clients. Each call is written once, as steps, and driven by a thread or by asyncio."""
