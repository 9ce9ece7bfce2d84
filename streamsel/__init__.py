"""Streaming feature selection with honest p-values.

Names are imported when first used, so that importing the package costs next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from streamsel.compare import compare as compare
from streamsel.errors import StreamselError as StreamselError
from streamsel.errors import StreamselWarning as StreamselWarning
from streamsel.version import __version__ as __version__

if TYPE_CHECKING:
    from streamsel import connectors as connectors
    from streamsel import families as families
    from streamsel import generators as generators
    from streamsel import risk as risk
    from streamsel import rules as rules
    from streamsel.api import rank as rank
    from streamsel.api import select as select
    from streamsel.data.source import LoadedShard as LoadedShard
    from streamsel.data.source import Source as Source
    from streamsel.features.expressions.expression import Expression as Expression
    from streamsel.fitted import Model as Model
    from streamsel.fitted import load as load
    from streamsel.inference.family import Family as Family
    from streamsel.inference.family import register_family as register_family
    from streamsel.inference.p_values import p_values as p_values
    from streamsel.investing.investor import Investor as Investor
    from streamsel.resampling import backtest as backtest
    from streamsel.resampling import stability as stability
    from streamsel.selector import Selector as Selector
    from streamsel.streaming import stream as stream

_HOMES = {
    "Expression": "features.expressions.expression",
    "Family": "inference.family",
    "Investor": "investing.investor",
    "LoadedShard": "data.source",
    "Model": "fitted",
    "Selector": "selector",
    "Source": "data.source",
    "backtest": "resampling",
    "load": "fitted",
    "p_values": "inference.p_values",
    "rank": "api",
    "register_family": "inference.family",
    "select": "api",
    "stability": "resampling",
    "stream": "streaming",
}
_MODULES = ("connectors", "families", "generators", "risk", "rules")

__all__ = ["StreamselError", "StreamselWarning", "compare", *_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__ or name == "acquire":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
