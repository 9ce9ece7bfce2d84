"""Families that take a parameter. The others are asked for by name, as in `family="gamma"`."""

from streamsel.inference.families.tweedie import Tweedie

__all__ = ["Tweedie"]
