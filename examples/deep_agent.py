"""A deep agent and its subagent, both routed by ./gearshift.toml: python examples/deep_agent.py"""

from pathlib import Path

from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT

from gearshift.adapters.langchain import GearshiftMiddleware


def list_files() -> list[str]:
    """The names of the files in this folder."""
    return sorted(path.name for path in Path().iterdir())


router = GearshiftMiddleware()
subagent = {**GENERAL_PURPOSE_SUBAGENT, "middleware": [router]}
agent = create_deep_agent(router.model, [list_files], middleware=[router], subagents=[subagent])
reply = agent.invoke({"messages": [("user", "List the files in this folder.")]})["messages"][-1]
print(f"{reply.response_metadata['gearshift']['tier']}: {reply.text}")
