"""Subagents: tools that hand a task to another agent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gearshift.errors import BudgetError, CapabilityError, LimitError, ModelError, OutputError
from gearshift.harness.hooks import Context, ToolError
from gearshift.harness.tools import Tool

if TYPE_CHECKING:
    from gearshift.harness.agent import Agent

MAX_DEPTH = 3


class Subagent:
    """`options` are `Agent`'s. It has its parent's `router`, on its own task, and `tools`, unless given its own.

    It has its own history, shares its parent's sandbox, obeys its ancestors' tool hooks and draws on their budgets.
    """

    def __init__(self, name: str, description: str, **options: Any) -> None:
        self.name, self.description, self.options = name, description, options


def as_tool(subagent: Subagent, agent: Agent) -> Tool:
    async def delegate(context: Context, prompt: str) -> Any:
        """Delegate.

        Args:
            prompt: The whole task. The subagent sees nothing of this conversation.
        """
        parent = context.conversation
        if parent.depth >= MAX_DEPTH:
            raise ToolError(f"subagents nest at most {MAX_DEPTH} deep; do this yourself")
        if not prompt.strip():
            raise ToolError("the prompt is empty")
        with agent.conversation(parent=parent) as child:
            try:
                result = await child.run(prompt)
            except (CapabilityError, LimitError, ModelError, OutputError) as error:
                if isinstance(error, BudgetError):
                    parent.check_budgets()  # an ancestor's budget ends the whole run; the child's own, only the call
                raise ToolError(f"{subagent.name} failed: {error}") from error
        return result.output if agent.output else result.text

    return Tool(delegate, name=subagent.name, description=subagent.description, timeout=None)
