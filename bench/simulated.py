"""Simulated tables with known signals, and the columns that a model found in them."""

import streamsel as ss
from streamsel.compare.streams import Planted, planted

__all__ = ["Planted", "planted", "positions"]


def positions(model: ss.Model) -> list[int]:
    """The array columns that a model reads."""
    return [int(name[1:]) for name in model.columns]
