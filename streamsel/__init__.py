"""Streaming feature selection with honest p-values.

Names are imported when first used, so that importing the package costs next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from streamsel.compare import compare
from streamsel.errors import StreamselError, StreamselWarning
from streamsel.version import __version__ as __version__

if TYPE_CHECKING:
    from streamsel import connectors, families, generators, risk, rules
    from streamsel.api import select
    from streamsel.backtesting import backtest
    from streamsel.data.source import LoadedShard, Source
    from streamsel.features.expressions.expression import Expression
    from streamsel.fitted import Model, load
    from streamsel.inference.family import Family, register_family
    from streamsel.inference.p_values import p_values
    from streamsel.investing.investor import Investor
    from streamsel.ranked import rank
    from streamsel.selector import Selector
    from streamsel.stable import stability
    from streamsel.streaming import stream

__all__ = [
    "Expression",
    "Family",
    "Investor",
    "LoadedShard",
    "Model",
    "Selector",
    "Source",
    "StreamselError",
    "StreamselWarning",
    "backtest",
    "compare",
    "connectors",
    "families",
    "generators",
    "load",
    "p_values",
    "rank",
    "register_family",
    "risk",
    "rules",
    "select",
    "stability",
    "stream",
]

_HOMES = {
    "Expression": "features.expressions.expression",
    "Family": "inference.family",
    "Investor": "investing.investor",
    "LoadedShard": "data.source",
    "Model": "fitted",
    "Selector": "selector",
    "Source": "data.source",
    "backtest": "backtesting",
    "load": "fitted",
    "p_values": "inference.p_values",
    "rank": "ranked",
    "register_family": "inference.family",
    "select": "api",
    "stability": "stable",
    "stream": "streaming",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__ or name == "acquire":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
