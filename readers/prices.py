"""Models' prices: the suite's own, or else those that genai-prices bundles."""

from typing import Any

from redraft.contracts.models import Model
from redraft.contracts.money import FREE, Price
from redraft.contracts.pricing import asked_service, region_factor, service_factor

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


def price_of(model: Model) -> Price | None:
    """None is unknown, which is not the same as free."""
    if model.price is not None:
        return model.price
    return FREE if model.in_process else _look_up(model)


def _look_up(model: Model) -> Price | None:
    """For the service tier, speed and region that the model asks for."""
    standard, asked = _listed(model, None), asked_service(model)
    if standard is None or not asked:
        return standard and standard.times(region_factor(model))
    # The table gives standard rates, without a word, for a tier or speed that it lacks.
    if (special := _listed(model, asked)) and special != standard:
        return special.times(region_factor(model))
    factor = service_factor(*asked.values())
    return None if factor is None else standard.times(max(factor, 1)).times(region_factor(model))


def _listed(model: Model, context: Any) -> Price | None:
    from genai_prices import Usage, calc_price  # slow to import

    # A known host has its own prices. Any other is taken for a gateway to the protocol's own models.
    places: tuple[Any, ...] = ({"provider_api_url": model.url}, {"provider_id": model.provider})
    for provider in places[model.is_official :]:
        try:
            listed = calc_price(Usage(), model.model, price_context=context, **provider).model_price
        except LookupError:
            continue
        rates = {name: getattr(listed, key, None) for name, key in _RATES.items()}
        if rates["output"] is None and "embed" in model.model:
            rates["output"] = 0
        if rates["input"] is None or rates["output"] is None:
            return None
        starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})
        tiers = [{"above": start, **_rates_at(rates, start + 1)} for start in starts]
        return Price.model_validate({**_rates_at(rates, 0), "tiers": tiers})
    return None


def _rates_at(rates: dict[str, Any], input_tokens: int) -> dict[str, float]:
    def at(rate: Any) -> float:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if input_tokens > tier.start]
        return float(reached[-1] if reached else getattr(rate, "base", rate))

    return {name: at(rate) for name, rate in rates.items() if rate is not None}
