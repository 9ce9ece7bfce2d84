"""Texts as dense tables of common words' counts, where most candidates could never pass."""

import time
import warnings

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

import streamsel as ss
from bench.harness import Setting, Table, split
from streamsel.compare.field.linear import ridge
from streamsel.compare.field.osfs import osfs
from streamsel.compare.scoring import Scorer

WAYS = ("default", "presence, no generation", "Fast-OSFS")


def run(setting: Setting, ways: tuple[str, ...] = WAYS) -> list[Table]:
    words, seeds = (300, range(1)) if setting.quick else (3000, range(3))
    rows = []
    for name in ("sentence_polarity", "sms_spam"):
        tables = [counts(setting, name, words, seed) for seed in seeds]
        for way in ways:
            splits = tables[:1] if way == "Fast-OSFS" else tables  # It is slow.
            auc, columns, seconds = np.mean([tried(way, *arrays) for arrays in splits], axis=0)
            figures = {"AUC": auc, "columns": columns, "CPU seconds": seconds}
            rows.append({"table": name, "method": way, "splits": len(splits), **figures})
    return [Table(f"Counts of {words:,} words", rows)]


def counts(setting: Setting, name: str, words: int, seed: int) -> list[np.ndarray]:
    """X and y to train on, then X and y to test on."""
    parts, counter = split(setting.table(name), seed), CountVectorizer(max_features=words)
    counter.fit(parts[0]["text"].to_pylist())
    arrays = []
    for part in parts:
        arrays.append(counter.transform(part["text"].to_pylist()).toarray().astype(np.float32))
        arrays.append(np.unique(part["label"], return_inverse=True)[1])
    return arrays


def tried(way: str, *arrays: np.ndarray) -> tuple[float, int, float]:
    """The held-out AUC, the columns used and the CPU seconds."""
    (x, y, x_test, y_test), started = arrays, time.process_time()
    if way == "Fast-OSFS":
        columns = osfs(x.astype(float), y, True, fast=True)
        means = ridge(x[:, columns], y, True)(x_test[:, columns])
    else:
        if way != "default":
            x, x_test = np.sign(x), np.sign(x_test)
        with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
            model = ss.select(x, y, generate=way == "default")
        columns, means = model.columns, model.predict(x_test)
    return Scorer("binomial")(y_test, means), len(columns), time.process_time() - started
