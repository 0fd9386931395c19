"""The forecasting experts by name, in the order in which they are fitted and asked."""

from collections.abc import Collection
from dataclasses import is_dataclass
from typing import TypeVar

from headstart.errors import InputError, ModelFileError
from headstart.predict.forecasting.blend import BLEND
from headstart.predict.forecasting.experts.autoregression import Autoregression
from headstart.predict.forecasting.experts.base import ForecastExpert
from headstart.predict.forecasting.experts.indicators import LeadingIndicators
from headstart.predict.forecasting.experts.naive import LastSeason, LastValue
from headstart.predict.forecasting.experts.state_space import Bounded, WithoutTrend, WithTrend
from headstart.predict.forecasting.experts.theta import Theta
from headstart.predict.forecasting.experts.trees import LagTrees
from headstart.storage.records import store_by_tag

_BUILT_IN: list[type[ForecastExpert]] = [
    *(WithTrend, WithoutTrend, Bounded, Autoregression, Theta),
    *(LastValue, LastSeason, LeadingIndicators, LagTrees),
]
EXPERTS = {expert.tag: expert for expert in _BUILT_IN}
store_by_tag(ForecastExpert, EXPERTS)

Expert = TypeVar("Expert", bound=type[ForecastExpert])


def register_forecast_expert(expert: Expert) -> Expert:
    """Add an expert to every model with `time` that is fitted from now on. It is a decorator.

    A program that loads such a model must register the expert first.
    """
    tag = vars(expert).get("tag")
    if not is_dataclass(expert) or not isinstance(tag, str):
        raise InputError("a forecasting expert must be a dataclass with a `tag` of its own")
    if EXPERTS.get(tag) in _BUILT_IN or tag == BLEND:
        raise InputError(f"the name {tag!r} is taken: give the expert another tag", value=tag)
    EXPERTS[tag] = expert
    return expert


def expert_names(*, trees: bool, has_past: bool = False) -> list[str]:
    """Return the names of the experts that a new model gets."""
    is_wanted = {LagTrees.tag: trees, LeadingIndicators.tag: has_past}
    return [name for name in EXPERTS if is_wanted.get(name, True)]


def refuse_unregistered(names: Collection[str]) -> None:
    for name in names:
        if name not in EXPERTS:
            raise ModelFileError(
                f"the model uses the forecasting expert {name!r}, which is not registered: give "
                "its class to headstart.predict.register_forecast_expert, and load the model again",
                value=name,
            )
