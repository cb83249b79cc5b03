"""The agent loop and all that it needs to run for hours."""

from gearshift.harness.agent import Agent
from gearshift.harness.budget import Budget
from gearshift.harness.checks import Check
from gearshift.harness.coding import coding_tools
from gearshift.harness.compaction import Compacting, Compaction, shorten, summarise
from gearshift.harness.conversation import Conversation
from gearshift.harness.hooks import Context, Hooks, ToolError
from gearshift.harness.loop import Result
from gearshift.harness.sandbox import Bubblewrap, Host, Output, Sandbox
from gearshift.harness.subagents import Subagent
from gearshift.harness.tools import Image, Tool

__all__ = [
    "Agent", "Bubblewrap", "Budget", "Check", "Compacting", "Compaction", "Context", "Conversation", "Hooks", "Host",
    "Image", "Output", "Result", "Sandbox", "Subagent", "Tool", "ToolError", "coding_tools", "shorten", "summarise",
]  # fmt: skip
