"""`smooth=True` on thousands of columns and few rows, beside the lasso and ridge regression."""

import numpy as np

from bench.harness import Setting, Table
from bench.tasks import Task
from streamsel.compare.scoring import Scorer

WIDE = (
    Task("riboflavin", "y", "gaussian"),
    Task("colon", "y", "binomial"),
    Task("allaml", "y", "binomial"),
    Task("arcene", "y", "binomial"),
)


def run(setting: Setting) -> list[Table]:
    seeds = range(2 if setting.quick else 10)
    rows = []
    for task in WIDE[:2] if setting.quick else WIDE:
        runs = [_once(task, setting, seed) for seed in seeds]
        means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        behind = max(means["lasso"], means["ridge"]) - means["smooth"]
        rows.append({"task": task.name, **means, "behind the better": behind})
    return [Table(f"Wide tables: means over {len(seeds)} splits", rows)]


def _once(task: Task, setting: Setting, seed: int) -> dict[str, float]:
    train, test = task.tables(setting, seed)
    x_train, y_train, x_test, y_test = task.arrays(train, test)
    predictions = {
        "smooth": task.select(train, smooth=True).predict(test),
        "lasso": task.peer("lasso").fit(x_train, y_train, task.family).predict(x_test),
        "ridge": ridge(x_train, y_train, x_test, task.family),
    }
    return {name: Scorer(task.family)(y_test, means) for name, means in predictions.items()}


def ridge(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, family: str) -> np.ndarray:
    """On standardised columns, with a cross-validated penalty. A rotation makes it quick."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rotation = make_pipeline(StandardScaler(), PCA(svd_solver="full")).fit(x)
    seen, unseen = rotation.transform(x), rotation.transform(x_test)
    penalties = np.geomspace(1e-4, 10, 11) * x.shape[1]
    if family == "gaussian":
        return RidgeCV(penalties).fit(seen, y).predict(unseen)
    search = GridSearchCV(LogisticRegression(), {"C": 1 / penalties}, scoring="neg_log_loss")
    return search.fit(seen, y).predict_proba(unseen)[:, 1]
