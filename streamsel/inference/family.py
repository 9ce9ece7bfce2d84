"""The families that are known by name, and how a model file records one."""

from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown
from streamsel.inference.families.base import Family
from streamsel.inference.families.binomial import Binomial, Successes
from streamsel.inference.families.cox import Cox
from streamsel.inference.families.gaussian import Gaussian
from streamsel.inference.families.multinomial import Multinomial
from streamsel.inference.families.tweedie import Gamma, Poisson, Tweedie

__all__ = ["Family", "family_from_json", "family_json", "family_named", "register_family"]

_BUILT_IN: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "multinomial": Multinomial,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "cox": Cox,
    "successes": Successes,
}
#: The target's values choose among these, so a user's family may not have one of their names.
_RESERVED = ("auto", "gaussian", "binomial", "poisson", "multinomial")
_OWN: dict[str, Family] = {}


def register_family(family: Family) -> Family:
    """Make a family known by its name, so that models saved with it can be loaded."""
    name = getattr(family, "name", None)
    if not isinstance(family, Family) or not isinstance(name, str):
        raise StreamselError(
            f"{family!r} is not a family. Give a name such as 'gaussian', "
            "or an instance of a subclass of Family that has a `name`."
        )
    if type(family) in _BUILT_IN.values():
        return family
    if name in _RESERVED:
        raise StreamselError(f"The family name {name!r} is taken. Give yours another `name`.")
    _OWN[name] = family
    return family


def family_named(name: str) -> Family:
    """A family that was registered goes before a built-in one of the same name."""
    built_in = {key: kind() for key, kind in _BUILT_IN.items() if key == kind.name}
    return _among(built_in | _OWN, name)


def family_json(family: Family) -> Json:
    """The fields of a model file that say what its family is."""
    built_in = next((key for key, kind in _BUILT_IN.items() if type(family) is kind), None)
    saved = {"family_built_in": built_in, "family_parameters": family.saved_parameters()}
    return {"family": family.name, **{key: value for key, value in saved.items() if value}}


def family_from_json(saved: Json) -> Family:
    name, parameters = saved["family"], saved.get("family_parameters", {})
    if "family_built_in" in saved or name in _RESERVED:
        return _BUILT_IN[saved.get("family_built_in") or name](**parameters)
    family = _among(_OWN, name)
    return type(family)(**parameters) if parameters else family


def _among(families: dict[str, Family], name: str) -> Family:
    if name not in families:
        hint = "A family of your own must first be passed to register_family."
        known = dict.fromkeys([*_RESERVED, *families])
        raise StreamselError(f"{unknown('family', name, known)} {hint}")
    return families[name]
