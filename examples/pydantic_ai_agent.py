"""A pydantic-ai agent that is routed by ./gearshift.toml: python examples/pydantic_ai_agent.py"""

from pathlib import Path

from pydantic_ai import Agent

from gearshift.adapters.pydantic_ai import GearshiftCapability


def list_files() -> list[str]:
    """The names of the files in this folder."""
    return sorted(path.name for path in Path().iterdir())


agent = Agent(tools=[list_files], capabilities=[GearshiftCapability()])
result = agent.run_sync("List the files in this folder.")
print(f"{result.response.metadata['gearshift']['tier']}: {result.output}")
