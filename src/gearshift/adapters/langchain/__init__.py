"""The router as middleware for LangChain's `create_agent` and for deepagents."""

from gearshift.errors import ConfigError

try:
    from gearshift.adapters.langchain.middleware import GearshiftMiddleware
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("lang"):
        raise
    raise ConfigError("LangChain is not installed; in Gearshift's folder, run: pip install '.[langchain]'") from None

__all__ = ["GearshiftMiddleware"]
