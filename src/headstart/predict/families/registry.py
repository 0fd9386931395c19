"""The families that a regressor can be given by name, and that a model file can hold."""

from headstart._utils.settings import choice
from headstart.predict.families.base import Family
from headstart.predict.families.binomial import Binomial
from headstart.predict.families.classes import Classes
from headstart.predict.families.count import Count
from headstart.predict.families.gaussian import Gaussian, Robust
from headstart.predict.families.positive import Positive
from headstart.storage.records import store_by_tag

AUTO = "auto"
FAMILIES: dict[str, type[Family]] = {
    family.tag: family for family in (Gaussian, Robust, Count, Positive, Binomial, Classes)
}
store_by_tag(Family, FAMILIES)


def named_family(name: object) -> Family | None:
    """Return the family that a regressor's setting names, or None for one chosen from the data."""
    numeric = [tag for tag, family in FAMILIES.items() if family.has_intervals]
    name = choice(name, "family", [AUTO, *numeric])
    return None if name == AUTO else FAMILIES[name]()
