"""The settings in `gearshift.toml`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from gearshift.routing.experiments import ENDS, Arm, Experiment, Unit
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


class LedgerSection(Section):
    enabled: bool = True
    text: bool = True


class OutcomesSection(Section):
    langsmith: bool = False


class ArmSection(Section):
    share: Annotated[float, Field(gt=0, le=1e9)] | None = None
    tier: str | None = None
    config: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if self.tier and self.config:
            raise ValueError("give a tier or another router's config, not both")
        return self


class ExperimentSection(Section):
    enabled: bool = True
    arms: dict[str, ArmSection] = Field(default_factory=lambda: {"router": ArmSection(), "strongest": ArmSection()})
    control: str = ""
    """If not given: the arm fixed to the strongest tier, or else this file's router, or else the first arm."""
    unit: Unit = "thread"
    salt: str = ""
    metric: str = "merged"
    margin: Annotated[float, Field(ge=0)] = 0.02
    lower_is_better: bool = False
    maturity_days: Annotated[float, Field(ge=0)] | None = None
    guardrail: bool = True

    @property
    def shares(self) -> dict[str, float]:
        """The fraction of units that each arm gets."""
        total = sum(arm.share or 1 for arm in self.arms.values())
        return {name: (arm.share or 1) / total for name, arm in self.arms.items()}

    def settle(self, place: str, tiers: list[str]) -> None:
        """Check the arms against the tiers, and fill in what their names imply."""
        if len(self.arms) < 2:
            raise ValueError(f"{place} needs at least two arms")
        if len({arm.share is None for arm in self.arms.values()}) > 1:
            raise ValueError(f"{place}: give every arm a share, or none for an even split")
        known = [*tiers, *ENDS]
        for name, arm in self.arms.items():
            if arm.tier is None and arm.config is None and name in known:
                arm.tier = name
            if arm.tier is not None and arm.tier not in known:
                raise ValueError(f"{place}.arms.{name}.tier is {arm.tier!r}; use one of {', '.join(known)}")
        strongest = [name for name, arm in self.arms.items() if arm.tier in ("strongest", tiers[-1])]
        routed = [name for name, arm in self.arms.items() if not (arm.tier or arm.config)]
        named = ["control"] if "control" in self.arms else []
        self.control = self.control or [*named, *strongest, *routed, *self.arms][0]
        if self.control not in self.arms:
            raise ValueError(f"{place}.control is {self.control!r}; use one of {', '.join(self.arms)}")


class Config(Section):
    model: str | None = None
    router: RouterSection = Field(default_factory=RouterSection)
    decider: DeciderSection = Field(default_factory=DeciderSection)
    tiers: dict[str, TierSection] = {}
    agent: AgentSection = Field(default_factory=AgentSection)
    sandbox: SandboxSection = Field(default_factory=SandboxSection)
    ledger: LedgerSection = Field(default_factory=LedgerSection)
    outcomes: OutcomesSection = Field(default_factory=OutcomesSection)
    experiments: dict[str, ExperimentSection] = {}
    _arms: dict[str, Config] = PrivateAttr(default_factory=dict)
    _path: Path | None = PrivateAttr(default=None)
    _refusals: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _names_tiers(self) -> Self:
        names = list(self.tiers) or [tier.name for tier in DEFAULT_TIERS]
        for setting, name in (("model", self.model), ("router.fallback", self.router.fallback)):
            if name is not None and name not in names:
                raise ValueError(f"{setting} is {name!r}, which is not a tier; use one of {', '.join(names)}")
        for name, experiment in self.experiments.items():
            experiment.settle(f"experiments.{name}", names)
        if len(running := [name for name, experiment in self.experiments.items() if experiment.enabled]) > 1:
            raise ValueError(
                f"one experiment runs at a time; set enabled = false on all but one of {', '.join(running)}"
            )
        return self

    @property
    def experiment(self) -> Experiment | None:
        """The one that is running."""
        for name, section in self.experiments.items():
            if section.enabled:
                arms = [Arm(arm, share, section.arms[arm].tier) for arm, share in section.shares.items()]
                return Experiment(name, arms, section.control, section.unit, section.salt)
        return None

    @property
    def arms(self) -> dict[str, Config]:
        """The configurations of the running experiment's arms that have a router of their own."""
        return self._arms

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def routed(self) -> bool:
        """False for a file that declares a `model` and says nothing of a router, a decider or an experiment."""
        return self.model is None or bool({"router", "decider"} & self.model_fields_set or self.experiment)

    def only(self) -> dict[str, Any]:
        """Arguments for `Router.load` that leave a file that is not `routed` with its one tier."""
        return {} if self.routed else {"tiers": [tier for tier in self.build_tiers() if tier.name == self.model]}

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
