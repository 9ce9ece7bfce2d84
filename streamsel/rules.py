"""Spending rules, for `select(rule=…)` and `Investor`. Subclass `SpendingRule` to add your own."""

from streamsel.investing.online import Addis, Lond, Lord, Saffron
from streamsel.investing.rules import (
    FosterStine,
    Geometric,
    Revisiting,
    Uniform,
    Universal,
    WealthUniversal,
    Zhou,
)
from streamsel.investing.spending import Account, SpendingRule

__all__ = [
    "Account",
    "Addis",
    "FosterStine",
    "Geometric",
    "Lond",
    "Lord",
    "Revisiting",
    "Saffron",
    "SpendingRule",
    "Uniform",
    "Universal",
    "WealthUniversal",
    "Zhou",
]
