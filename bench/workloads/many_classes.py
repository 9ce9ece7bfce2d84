"""A table with 26 classes, beside one multinomial logistic regression."""

import time

from bench.harness import Setting, Table
from bench.tasks import Task

_LETTER = Task("letter", "letter", "multinomial")


def run(setting: Setting) -> list[Table]:
    from sklearn.linear_model import LogisticRegression

    train, test = _LETTER.tables(setting, 0)
    _LETTER.select(train[:1000], max_terms=20)  # Loads the compiled code.
    train, started = train[: 2000 if setting.quick else None], time.process_time()
    model = _LETTER.select(train)
    ours = {"CPU seconds": time.process_time() - started, "terms": len(model.terms)}
    ours["accuracy"] = model.evaluate(test)["accuracy"]
    (x, y, x_test, y_test), started = _LETTER.arrays(train, test), time.process_time()
    linear = LogisticRegression(max_iter=1000).fit((x - x.mean(0)) / x.std(0), y)
    theirs = {"CPU seconds": time.process_time() - started, "terms": x.shape[1]}
    theirs["accuracy"] = linear.score((x_test - x.mean(0)) / x.std(0), y_test)
    rows = [{"method": "streamsel", **ours}, {"method": "logistic regression", **theirs}]
    return [Table(f"letter: {len(train):,} rows to train on", rows)]
