"""An OpenAI Agents SDK agent that is routed by ./gearshift.toml: python examples/openai_agent.py"""

from pathlib import Path

from agents import Agent, Runner, function_tool

from gearshift.adapters.openai_agents import GearshiftModel


@function_tool
def list_files() -> list[str]:
    """The names of the files in this folder."""
    return sorted(path.name for path in Path().iterdir())


agent = Agent("Assistant", model=GearshiftModel(), tools=[list_files])
result = Runner.run_sync(agent, "List the files in this folder.")
print(f"{result.to_input_list()[-1]['provider_data']['gearshift']['tier']}: {result.final_output}")
