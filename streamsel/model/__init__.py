"""The frozen result of a selection."""

from streamsel.model.model import Model
from streamsel.model.saving import load
from streamsel.model.terms import Term

__all__ = ["Model", "Term", "load"]
