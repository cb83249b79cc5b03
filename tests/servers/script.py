"""What a test tells a server to say, and what the server records."""

import json
from dataclasses import dataclass, field

FAILURES = ("overloaded", "overloaded-429", "rate-limit", "quota", "auth", "context", "server", "hang")


@dataclass
class Call:
    """A tool call. String arguments are sent as they are, so a model can produce broken JSON."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Usage:
    """Token counts. `input` is the whole prompt, cached parts included, as pydantic-ai reports it."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __post_init__(self):
        if self.cache_read + self.cache_write > self.input:
            raise ValueError("usage `input` is the whole prompt: it must include cache_read and cache_write")


@dataclass
class Reply:
    """A model's answer. `usage_updates` are running figures for one stream; an unstreamed reply gets the last."""

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str | None = None
    usage: bool | dict = True
    finish: str | None = None
    delay: float = 0.0
    break_after: int | None = None
    usage_updates: list | None = None
    end_after: int | None = None  # Unlike `break_after`, the HTTP response ends properly.

    def __post_init__(self):
        if self.finish not in (None, "length", "refusal"):
            raise ValueError(f"unknown finish {self.finish!r}")
        self.figures()  # A bad figure should fail in the test, not later in a server thread.

    def figures(self):
        given = self.usage_updates or ([self.usage] if isinstance(self.usage, dict) else [])
        return [Usage(**figure) for figure in given]


@dataclass
class Failure:
    kind: str

    def __post_init__(self):
        if self.kind not in FAILURES:
            raise ValueError(f"unknown failure {self.kind!r}; choose from {FAILURES}")


@dataclass
class Raw:
    """An HTTP response sent as is. A body that is neither bytes nor a string is encoded as JSON."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)
    delay: float = 0.0


@dataclass
class Entry:
    """One piece of a prompt, in terms common to all formats."""

    kind: str  # tool, text, image, reasoning, call or result
    role: str  # system, user, assistant or tool
    text: str = ""
    id: str | None = None
    name: str | None = None
    message: int = -1
    marked: bool = False  # Carries an Anthropic cache marker.


@dataclass
class Request:
    path: str
    headers: dict = field(repr=False)
    raw: bytes = field(repr=False)
    body: object = None
    wire: str | None = None
    model: str | None = None
    entries: list = field(default_factory=list, repr=False)

    @property
    def system(self):
        return "\n\n".join(e.text for e in self.entries if e.kind == "text" and e.role == "system")

    @property
    def texts(self):
        return [e.text for e in self.entries if e.kind == "text" and e.role in ("user", "assistant")]

    @property
    def results(self):
        return [e.text for e in self.entries if e.kind == "result"]

    @property
    def tools(self):
        return [e.name for e in self.entries if e.kind == "tool"]
