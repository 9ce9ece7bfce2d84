"""Selection and prediction on River's streams of rows."""

from streamsel.river.learners import OnlineClassifier, OnlineRegressor
from streamsel.river.selector import OnlineSelector

__all__ = ["OnlineClassifier", "OnlineRegressor", "OnlineSelector"]
