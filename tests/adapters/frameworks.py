"""One small agent with a `shell` tool in each framework, behind one interface."""

import json

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk, messages_from_dict, messages_to_dict
from pydantic_ai.messages import ModelMessagesTypeAdapter

from gearshift import Agent, Price, Router
from gearshift.adapters.langchain import GearshiftMiddleware
from gearshift.adapters.openai_agents import GearshiftModel
from gearshift.adapters.pydantic_ai import GearshiftCapability
from tests.helpers import tier
from tests.servers import Call, Reply

INSTRUCTIONS = "You maintain a small shop's code."
agents.set_tracing_disabled(True)


def shell(command: str) -> str:
    """Run a command."""
    if command.startswith("cat"):
        return "exit code 0\n" + "total = total + price\n" * int(command.split()[-1])
    return "exit code 1\nFAILED test_total - assert 3 == 4" if command == "pytest" else "exit code 0"


def runs(*commands, **reply):
    return Reply(calls=[Call("shell", {"command": command}) for command in commands], **reply)


class Watched(Router):
    """A router that keeps its events."""

    def __init__(self, tiers, decider=None, **options):
        self._events = []
        super().__init__(tiers, decider, sinks=[self._events.append], **options)

    def events(self, kind):
        assert self.sinks.flush(10)
        return [event for event in self._events if event.type == kind]

    def routes(self):
        return [(event.tier, event.reason) for event in self.events("model-route")]


def two_tiers(server, fast="openai-chat", deep="openai-responses", **options):
    return [
        tier("fast", server, fast, price=Price(1, 2)),
        tier("deep", server, deep, **{"price": Price(10, 20), **options}),
    ]


class LangChain:
    def __init__(self, router, tools=(shell,), history=None):
        middleware = GearshiftMiddleware(router)
        self.agent = create_agent(middleware.model, tools, system_prompt=INSTRUCTIONS, middleware=[middleware])
        self.history = messages_from_dict(json.loads(history)) if history else []

    async def say(self, text, stream=False, thread=None, pin=None):
        given = {"messages": [*self.history, ("user", text)]}
        config = {"configurable": {"gearshift_tier": pin, **({"thread_id": thread} if thread else {})}}
        if not stream:
            self.history = (await self.agent.ainvoke(given, config))["messages"]
            return self.history[-1].text
        streamed = ""
        async for mode, item in self.agent.astream(given, config, stream_mode=["messages", "values"]):
            if mode == "values":
                self.history = item["messages"]
            elif isinstance(item[0], AIMessageChunk):
                streamed += item[0].text
        return streamed

    def stored(self):
        return json.dumps(messages_to_dict(self.history))


class PydanticAI:
    def __init__(self, router, tools=(shell,), history=None):
        capabilities = [GearshiftCapability(router)]
        self.agent = pydantic_ai.Agent(instructions=INSTRUCTIONS, tools=tools, capabilities=capabilities)
        self.history = ModelMessagesTypeAdapter.validate_json(history) if history else []

    async def say(self, text, stream=False, thread=None, pin=None):
        options = {"message_history": self.history, "conversation_id": thread, "metadata": {"gearshift_tier": pin}}
        if not stream:
            result = await self.agent.run(text, **options)
            self.history = result.all_messages()
            return result.output
        async with self.agent.run_stream(text, **options) as result:
            streamed = "".join([piece async for piece in result.stream_text(delta=True, debounce_by=None)])
        self.history = result.all_messages()
        return streamed

    def stored(self):
        return ModelMessagesTypeAdapter.dump_json(self.history).decode()


class OpenAIAgents:
    def __init__(self, router, tools=(shell,), history=None):
        self.model = GearshiftModel(router)
        tools = [agents.function_tool(tool) for tool in tools]
        self.agent = agents.Agent("shop", instructions=INSTRUCTIONS, model=self.model, tools=tools)
        self.history = json.loads(history) if history else []

    async def say(self, text, stream=False, thread=None, pin=None):
        config = agents.RunConfig(model=self.model.for_thread(thread, pin=pin) if thread else None)
        options = {"input": [*self.history, {"role": "user", "content": text}], "run_config": config, "max_turns": 40}
        if stream:
            result = agents.Runner.run_streamed(self.agent, **options)
            raw = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
            output = "".join(data.delta for data in raw if data.type == "response.output_text.delta")
        else:
            result = await agents.Runner.run(self.agent, **options)
            output = result.final_output
        self.history = result.to_input_list()
        return output

    def stored(self):
        return json.dumps(self.history)


class Harness:
    def __init__(self, router):
        self.conversation = Agent(router, instructions=INSTRUCTIONS, tools=[shell], transcripts=False).conversation()

    async def say(self, text, stream=False):
        return (await self.conversation.run(text)).text


ADAPTERS = [LangChain, PydanticAI, OpenAIAgents]
