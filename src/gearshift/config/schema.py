"""The settings in `gearshift.toml`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from gearshift.routing.results import Effect
from gearshift.routing.rules import Cadence
from gearshift.routing.tiers import DEFAULT_TIERS, Reasoning, Tier
from gearshift.routing.usage import Price


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an address such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password:
        raise ValueError("must not hold credentials; name a variable in api_key_env")
    return url


def _variable(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


Url = Annotated[str, AfterValidator(_url)]
Variable = Annotated[str, AfterValidator(_variable)]
Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0)]
Dollars = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class PriceSection(Section):
    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    def price(self) -> Price:
        return Price(self.input, self.output, self.cache_read, self.cache_write)


class TierSection(Section):
    model: Annotated[str, Field(min_length=1)]
    criteria: str = ""
    examples: list[str] = []
    reasoning: Reasoning | None = None
    max_output_tokens: Count | None = None
    context_window: Count | None = None
    vision: bool | None = None
    tools: bool | None = None
    price: PriceSection | None = None
    cache_ttl: Annotated[float, Field(ge=0)] | None = None
    base_url: Url | None = None
    api_key_env: Variable | None = None
    settings: dict[str, Any] = {}
    profile: dict[str, Any] = {}


class RouterSection(Section):
    cadence: Cadence = "step"
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.85
    fallback: str | None = None
    on_error: Literal["fallback", "fail"] = "fallback"
    state: Literal["auto", "full", "focused"] = "auto"
    instructions: str | None = None
    effects: dict[str, Effect] = {}


class DeciderSection(Section):
    kind: Literal["local", "systemone", "llm"] = "local"
    model: str | None = None
    base_url: Url | None = None
    api_key_env: Variable | None = None
    timeout: Seconds | None = None
    max_state_tokens: Count | None = None
    price: PriceSection | None = None
    settings: dict[str, Any] = {}
    fitted: str | None = None
    encoder: str | None = None

    @model_validator(mode="after")
    def _suits_kind(self) -> Self:
        foreign = {"base_url", "api_key_env", "settings", "price"} if self.kind == "local" else {"fitted", "encoder"}
        if given := sorted(foreign & self.model_fields_set):
            raise ValueError(f"{given[0]} does not apply to kind = {self.kind!r}; remove it or change the kind")
        if self.kind == "llm" and not self.model:
            raise ValueError('kind = "llm" needs a model, such as "openai:gpt-5.6-luna"')
        return self


class AgentSection(Section):
    instructions: str | None = None
    max_steps: Count = 100
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    failover_on_quota: bool = False


class SandboxSection(Section):
    kind: Literal["bwrap", "host"] | None = None
    network: bool = False
    read: list[str] = []
    env: list[Variable] = []


class Config(Section):
    model: str | None = None
    router: RouterSection = Field(default_factory=RouterSection)
    decider: DeciderSection = Field(default_factory=DeciderSection)
    tiers: dict[str, TierSection] = {}
    agent: AgentSection = Field(default_factory=AgentSection)
    sandbox: SandboxSection = Field(default_factory=SandboxSection)
    _path: Path | None = PrivateAttr(default=None)
    _refusals: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _names_tiers(self) -> Self:
        names = list(self.tiers) or [tier.name for tier in DEFAULT_TIERS]
        for setting, name in (("model", self.model), ("router.fallback", self.router.fallback)):
            if name is not None and name not in names:
                raise ValueError(f"{setting} is {name!r}, which is not a tier; use one of {', '.join(names)}")
        return self

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def routed(self) -> bool:
        """False for a file that declares a `model` and says nothing of a router or a decider."""
        return self.model is None or bool({"router", "decider"} & self.model_fields_set)

    def refusal(self, section: str) -> str | None:
        """Why a section (`decider`, `sandbox`, `tiers.NAME`) may not be used without the user's consent."""
        return self._refusals.get(section)

    def locate(self, path: str) -> Path:
        """A path in the file, which is relative to the file."""
        return (self._path.parent if self._path else Path()) / Path(path).expanduser()

    def build_tiers(self) -> tuple[Tier, ...]:
        tiers = [
            Tier(
                name,
                **{**dict(tier), "price": tier.price and tier.price.price()},
                refusal=self.refusal(f"tiers.{name}"),
            )
            for name, tier in self.tiers.items()
        ]
        return tuple(tiers) or DEFAULT_TIERS


KEYS = {key for section in Section.__subclasses__() for key in section.model_fields}
