"""The default contest on 2,000 rows of 3,000 word counts, from the call to its result."""

import time
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

import streamsel as ss
from bench.harness import Setting, Table, timed

_SHOWN = ("method", "score", "columns", "decoys", "seconds", "status")


def run(setting: Setting, methods: Sequence[str] | None = None) -> list[Table]:
    rows, columns = (500, 300) if setting.quick else (2000, 3000)
    texts = setting.table("sms_spam")
    texts = texts.take(np.random.default_rng(0).permutation(len(texts))[:rows])
    X = CountVectorizer(max_features=columns).fit_transform(texts["text"].to_pylist()).toarray()
    started = time.process_time()
    with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
        seconds, contest = timed(lambda: ss.compare(X, texts["label"], methods=methods))
    took = f"{seconds:.0f} s, and {time.process_time() - started:.0f} s of CPU time"
    shown = contest.table.select(_SHOWN).to_pylist()
    return [Table(f"sms_spam as {rows:,} × {columns:,} word counts, in {took}", shown)]
