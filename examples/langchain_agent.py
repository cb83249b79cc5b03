"""A LangChain agent that is routed by ./gearshift.toml: python examples/langchain_agent.py"""

from pathlib import Path

from langchain.agents import create_agent

from gearshift.adapters.langchain import GearshiftMiddleware


def list_files() -> list[str]:
    """The names of the files in this folder."""
    return sorted(path.name for path in Path().iterdir())


router = GearshiftMiddleware()
agent = create_agent(router.model, [list_files], middleware=[router])
reply = agent.invoke({"messages": [("user", "List the files in this folder.")]})["messages"][-1]
print(f"{reply.response_metadata['gearshift']['tier']}: {reply.text}")
