"""Text classification: selected and pooled words beside χ² top-k and all the n-grams."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import streamsel as ss
from bench.harness import Setting, Table, split, timed
from streamsel.features.text.phrases import Phrase
from streamsel.features.text.pooled import WordScore

CORPORA = ("sms_spam", "sentence_polarity", "movie_reviews")
FURTHER_SPLITS, SHUFFLES = (3, 4, 5), 60


def run(setting: Setting) -> list[Table]:
    names = CORPORA[:1] if setting.quick else CORPORA
    corpora = {name: setting.table(name).select(["text", "label"]) for name in names}
    tables = [
        Table(f"Text: {name}", list(compare(*split(table))), ("method", "AUC"))
        for name, table in corpora.items()
    ]
    if not setting.quick:
        rows = [further_splits(name, table) for name, table in corpora.items()]
        tables.append(Table("Text: AUC of the defaults on further splits", rows))
        tables.append(Table("Text: accuracy with several classes", list(several_classes(setting))))
    shuffled = shuffled_labels(corpora[CORPORA[0]], 5 if setting.quick else SHUFFLES)
    return [*tables, Table(f"Text: {CORPORA[0]} with shuffled labels", [shuffled])]


def select(train: pa.Table, **options: Any) -> ss.Model:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.StreamselWarning)
        return ss.select(train, "label", text=["text"], **options)


def compare(train: pa.Table, test: pa.Table) -> Iterator[dict[str, Any]]:
    variants: dict[str, dict[str, Any]] = {
        "streamsel": {},
        "streamsel, words alone": {"generate": ss.generators.defaults(components=False)},
        "streamsel, exportable": {"exportable": "sqlite"},
    }
    sizes = []
    for method, options in variants.items():
        seconds, model = timed(partial(select, train, **options))
        with TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.json"))
            loaded, size = ss.load(path), path.stat().st_size
        sizes.append(len(model.terms))
        yield {
            "method": method,
            "AUC": loaded.evaluate(test)["auc"],
            "terms": len(model.terms),
            "pooled": sum(isinstance(term.expression, WordScore) for term in model.terms),
            "vocabulary": len(vocabulary(model)),
            "file kB": round(size / 1000),
            "fit seconds": seconds,
            "texts scored a second": round(len(test) / timed(partial(loaded.predict, test), 3)[0]),
        }
    for k in (sizes[1], None):
        yield peer(train, test, k)


def vocabulary(model: ss.Model) -> set[str]:
    words: set[str] = set()
    for factor in (factor for term in model.terms for factor in term.expression.factors):
        if isinstance(factor, Phrase):
            words.update(factor.words)
        elif isinstance(factor, WordScore):
            words.update(word for phrase in factor.table() for word in phrase.split())
    return words


def logistic(k: int | None, solver: str) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearn.feature_selection import SelectKBest, chi2
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    # As in streamsel, one-letter words and the commonest signs are tokens.
    pattern = r"\w+(?:'\w+)*|[!?$£]"
    return make_pipeline(
        CountVectorizer(token_pattern=pattern, ngram_range=(1, 2), min_df=2, binary=True),
        TfidfTransformer() if k is None else SelectKBest(chi2, k=k),
        LogisticRegression(C=10, solver=solver, random_state=0),
    )


def several_classes(setting: Setting) -> Iterator[dict[str, Any]]:
    news = setting.table("ag_news")
    text = pc.binary_join_element_wise(
        news["title"], news["description"], pa.scalar(" ", news["title"].type)
    )
    news = pa.table({"text": text, "label": news["label"]})
    for name, table in {"ag_news": news, "20 made-up topics": topics(20, 6000)}.items():
        train, test = split(table)
        model = select(train)
        fitted = logistic(None, "lbfgs").fit(*train.to_pydict().values())
        yield {
            "corpus": name,
            "streamsel": model.evaluate(test)["accuracy"],
            "terms": len(model.terms),
            "logistic regression, all n-grams": fitted.score(*test.to_pydict().values()),
        }


def topics(classes: int, rows: int) -> pa.Table:
    """Texts of 30 words from a Zipf law on 3,000, whose chances each class bends a little."""
    rng = np.random.default_rng(0)
    chances = rng.lognormal(0, 0.6, (classes, 3000)) / np.arange(20, 3020)
    chances /= chances.sum(axis=1, keepdims=True)
    labels = rng.integers(0, classes, rows)
    texts = [" ".join(f"w{w}" for w in rng.choice(3000, 30, p=chances[k])) for k in labels]
    return pa.table({"text": texts, "label": labels.astype(str)})


def peer(train: pa.Table, test: pa.Table, k: int | None) -> dict[str, Any]:
    """Logistic regression on the top `k` words and bigrams by χ², or on the TF-IDF of them all."""
    from sklearn.metrics import roc_auc_score

    pipeline = logistic(k, "liblinear")
    seconds, _ = timed(partial(pipeline.fit, train["text"].to_pylist(), train["label"].to_pylist()))
    scoring, scores = timed(partial(pipeline.decision_function, test["text"].to_pylist()))
    ngrams = pipeline[:-1].get_feature_names_out()
    return {
        "method": "logistic regression, all n-grams" if k is None else f"χ² top {k}",
        "AUC": float(roc_auc_score(test["label"].to_pylist(), scores)),
        "terms": len(ngrams),
        "vocabulary": len({word for ngram in ngrams for word in ngram.split()}),
        "fit seconds": seconds,
        "texts scored a second": round(len(test) / scoring),
    }


def further_splits(name: str, table: pa.Table) -> dict[str, Any]:
    row: dict[str, Any] = {"corpus": name}
    for seed in FURTHER_SPLITS:
        train, test = split(table, seed)
        row[f"split {seed}"] = select(train).evaluate(test)["auc"]
    return row


def shuffled_labels(table: pa.Table, runs: int) -> dict[str, Any]:
    """Every discovery is false here, so mFDR = V/(V+1) for their mean number V."""
    false = []
    for seed in range(runs):
        labels = table["label"].take(np.random.default_rng(seed).permutation(len(table)))
        model = select(pa.table({"text": table["text"], "label": labels}), seed=seed)
        false.append(len(model.trail.discoveries))
    mean = float(np.mean(false))
    return {"runs": runs, "false discoveries": sum(false), "mFDR": mean / (mean + 1)}
