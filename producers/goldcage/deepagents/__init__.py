"""The sandbox backend for LangChain's deepagents."""

from goldcage.deepagents.backend import GoldcageSandbox

__all__ = ["GoldcageSandbox"]
