"""Selection and prediction on River's streams of rows."""

from streamsel.errors import require

require("river", "river")

from streamsel.river.learners import OnlineClassifier, OnlineRegressor  # noqa: E402
from streamsel.river.selector import OnlineSelector  # noqa: E402

__all__ = ["OnlineClassifier", "OnlineRegressor", "OnlineSelector"]
