"""scikit-learn estimators. Each one calls `select` when it is fitted, and keeps `model_`."""

from streamsel.errors import require

require("sklearn", "sklearn")

from streamsel.sklearn.predictors import StreamClassifier, StreamRegressor  # noqa: E402
from streamsel.sklearn.transformers import StreamSelector, StreamTransformer  # noqa: E402

__all__ = ["StreamClassifier", "StreamRegressor", "StreamSelector", "StreamTransformer"]
