"""Every method, by the name that `fit` takes."""

from streamsel.acquire.agent import Method
from streamsel.acquire.lookahead import Lookahead
from streamsel.errors import unknown
from streamsel.storage import Json

METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (Lookahead,)}


def method_named(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if method == "auto":
        return Lookahead()
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("method", method, ["auto", *METHODS])
    return METHODS[method]()


def restore_method(name: str, options: Json) -> Method:
    return METHODS[name](**options)
