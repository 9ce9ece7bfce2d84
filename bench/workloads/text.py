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
SHUFFLES = 100


def run(setting: Setting) -> list[Table]:
    names = CORPORA[:1] if setting.quick else CORPORA
    corpora = {name: setting.table(name).select(["text", "label"]) for name in names}
    tables = [
        Table(f"Text: {name}", list(compare(*split(table))), ("method", "AUC"))
        for name, table in corpora.items()
    ]
    if not setting.quick:
        tables.append(Table("Text: accuracy with several classes", list(several_classes(setting))))
    runs, texts = 2 if setting.quick else SHUFFLES, corpora[CORPORA[0]]["text"][:1500]
    shuffled = [shuffled_labels(texts, classes, runs) for classes in (2, 20, 77)]
    return [*tables, Table("Text: labels drawn at random", shuffled)]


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


def logistic(k: int | None) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearn.feature_selection import SelectKBest, chi2
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    # As in streamsel, one-letter words and the commonest signs are tokens.
    pattern = r"\w+(?:'\w+)*|[!?$£]"
    return make_pipeline(
        CountVectorizer(token_pattern=pattern, ngram_range=(1, 2), min_df=2, binary=True),
        TfidfTransformer() if k is None else SelectKBest(chi2, k=k),
        LogisticRegression(C=10, solver="liblinear", random_state=0),
    )


def labelled(setting: Setting) -> dict[str, pa.Table]:
    news, intents, names = map(setting.table, ("ag_news", "banking77", "surnames"))
    gap = pa.scalar(" ", news["title"].type)
    pairs = {
        "ag_news": (
            pc.binary_join_element_wise(news["title"], news["description"], gap),
            news["label"],
        ),
        "banking77": (intents["text"], intents["category"]),
        "surnames": (names.drop_columns("language")[0], names["language"]),
    }
    tables = {name: pa.table(list(pair), ["text", "label"]) for name, pair in pairs.items()}
    return tables | {"20 made-up topics": topics(20, 6000)}


def several_classes(setting: Setting) -> Iterator[dict[str, Any]]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    for name, table in labelled(setting).items():
        train, test = split(table)
        seconds, model = timed(partial(select, train, family="multinomial"))
        row = {"corpus": name, "streamsel": model.evaluate(test)["accuracy"], "seconds": seconds}
        for analyzer, sizes in (("word", (1, 2)), ("char_wb", (1, 4))):
            tf_idf = TfidfVectorizer(analyzer=analyzer, ngram_range=sizes, sublinear_tf=True)
            svm = make_pipeline(tf_idf, LinearSVC())
            row[f"{analyzer} seconds"] = timed(partial(svm.fit, *train.to_pydict().values()))[0]
            row[f"{analyzer} SVM"] = svm.score(*test.to_pydict().values())
        yield row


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

    pipeline = logistic(k)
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


def shuffled_labels(texts: pa.ChunkedArray, classes: int, runs: int) -> dict[str, Any]:
    """Every term is false here."""
    false = 0
    for seed in range(runs):
        labels = np.random.default_rng(seed).permutation(len(texts)) % classes
        table = pa.table({"text": texts, "label": [f"class {k}" for k in labels]})
        false += len(select(table).trail.discoveries)
    return {"classes": classes, "runs": runs, "false terms a run": false / runs}
