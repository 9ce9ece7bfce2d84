"""The families that are known by name, and how a model file records one."""

from streamsel.data.frame import Floats
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown
from streamsel.inference.families.base import Family
from streamsel.inference.families.binomial import Binomial
from streamsel.inference.families.gaussian import Gaussian
from streamsel.inference.families.multinomial import Multinomial
from streamsel.inference.families.poisson import Poisson

__all__ = ["Binomial", "Family", "Floats", "Gaussian", "Multinomial", "Poisson"]

_BUILT_IN = (Gaussian(), Binomial(), Poisson(), Multinomial())
_FAMILIES: dict[str, Family] = {family.name: family for family in _BUILT_IN}


def register_family(family: Family) -> Family:
    """Make a family known by its name, so that models saved with it can be loaded."""
    name = getattr(family, "name", None)
    if not isinstance(family, Family) or not isinstance(name, str):
        raise StreamselError(
            f"{family!r} is not a family. Give a name such as 'gaussian', "
            "or an instance of a subclass of Family that has a `name`."
        )
    if name == "auto" or any(name == f.name and type(f) is not type(family) for f in _BUILT_IN):
        raise StreamselError(f"The family name {name!r} is taken. Give yours another `name`.")
    _FAMILIES[name] = family
    return family


def family_named(name: str) -> Family:
    if name not in _FAMILIES:
        hint = "A family of your own must first be passed to register_family."
        raise StreamselError(f"{unknown('family', name, _FAMILIES)} {hint}")
    return _FAMILIES[name]


def family_json(family: Family) -> Json:
    """The fields of a model file that say what its family is."""
    parameters = family.saved_parameters()
    return {"family": family.name, **({"family_parameters": parameters} if parameters else {})}


def family_from_json(saved: Json) -> Family:
    family, parameters = family_named(saved["family"]), saved.get("family_parameters")
    return type(family)(**parameters) if parameters else family


def has_classes(family: Family) -> bool:
    return family.has_classes
