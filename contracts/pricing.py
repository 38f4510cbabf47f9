"""What a model's settings do to the cost of its calls: the most that one can cost, and what has no such bound."""

import json
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property

from redraft.contracts.models import Model
from redraft.contracts.money import Amount, Budget, Price, Usage

REGION_FACTOR = 1.1
BATCH_FACTOR = 0.5
# A batch's discount is applied where it is sent, whatever tier its replies report.
_STANDARD = ("default", "standard", "standard_only", "auto", "batch")
_ULTRAFAST_RISES = date(2027, 3, 1)
_REASONING_CAPS = (8192, 4096, 2048)
_LEAST_RESPONSES_CAP = 16

# With these, the provider adds input, output or fees that the request does not show.
_UNBOUNDED_PARAMS = frozenset(
    {"web_search_options", "search_parameters", "plugins", "mcp_servers", "container", "context_management"}
    | {"fallbacks", "models", "previous_response_id", "conversation", "prompt", "prediction", "audio"}
    | {"best_of", "n_predict", "num_predict", "max_new_tokens", "max_output_tokens"}
)


def service_factor(name: object) -> float | None:
    """On the standard price, for a service tier or a speed. None where it is not known."""
    if name == "ultrafast":
        return 3 if datetime.now(UTC).date() < _ULTRAFAST_RISES else 6
    return 1 if name in _STANDARD else {"flex": 0.5, "priority": 2, "fast": 2}.get(str(name))


def asked_service(model: Model) -> dict[str, object]:
    """The one setting, if any, that asks for other than the standard service."""
    name = model.service_setting
    return {} if (value := model.params.get(name)) in (None, *_STANDARD) else {name: value}


def region_factor(model: Model) -> float:
    return REGION_FACTOR if model.is_regional or model.params.get("inference_geo") == "us" else 1


def reported_factor(model: Model, service: object, region: object = None) -> float | None:
    """On the model's price, for the service and region that a reply reports. None where it is not known."""
    asked, factor = next(iter(asked_service(model).values()), "default"), 1.0
    if service not in (None, asked):
        now, priced = service_factor(service), service_factor(asked)
        if now is None or priced is None:
            return None if model.is_openais else 1  # other providers have their own names for the standard tier
        factor = now / priced
    return factor * REGION_FACTOR if region == "us" and region_factor(model) == 1 else factor


def unbounded_setting(model: Model) -> str | None:
    """What keeps a call's cost from having a bound."""
    tools = model.params.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and tool.get("type") not in (None, "function", "custom"):
            return f"the hosted tool `{tool['type']}`"
    if model.model.endswith(":online") or (model.is_openais and "-search-" in model.model):
        return "a model that searches the web"
    return next((f"`{name}`" for name in model.params if name in _UNBOUNDED_PARAMS), None)


@dataclass(frozen=True)
class Pricing:
    """One model's holds and bills under one budget."""

    model: Model
    price: Price
    budget: Budget

    @cached_property
    def max_tokens(self) -> int:
        """Reasoning can use up the usual default. A larger one is taken as far as the budget has room for it."""
        if self.model.embeds:
            return 0
        if "max_tokens" in self.model.model_fields_set or not self.model.reasons_by_default:
            return max(self.model.max_tokens, _LEAST_RESPONSES_CAP if self.model.protocol == "responses" else 1)
        for tokens in _REASONING_CAPS:
            four_calls = Amount().plus(Amount(self.price.bound(0, tokens), tokens), 4)
            if all(cap.covers(four_calls) for cap in self.budget.caps().values()):
                return tokens
        return self.model.max_tokens

    @cached_property
    def _params(self) -> str:
        return json.dumps(self.model.params)

    def hold(self, input_tokens: int, marked: int = 0) -> Amount:
        """`marked` is how much of the input the request marks for the prompt cache."""
        written = self.model.most_cache_writes(self.price, input_tokens, marked)
        written = input_tokens if "cache_control" in self._params else written
        most = self.price.bound(
            input_tokens, self.max_tokens, written, '"1h"' in self._params or '"12h"' in self._params
        )
        return Amount(math.ceil(most * self.model.most_factor), input_tokens + self.max_tokens)

    def bill(self, usage: Usage | None) -> Amount | None:
        return Amount(self.price.bill(usage), usage.input + usage.output) if usage else None
