import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel.data.dialect import dialect_named
from streamsel.data.frame import Frame
from streamsel.features.generators.generator import Inputs
from streamsel.features.text.phrases import Phrase
from streamsel.features.text.tokenizers import Tokenizer
from streamsel.generators import Words
from tests.connectors.databases import database
from tests.features.test_text_models import corpus, names, select, topics

__all__ = ["database"]

PIECES = [
    *["free", "FREE", "entry", "Été", "été", "e\u0301", "ΟΣ", "ος", "Да", "да", "ß", "ẞ", "İ", "ı"],
    *["\u212a", "k", "हिं", "무료", "免", "费", "ฟ", "ี", "👍", "\ufe0f", "𠮷", "7", "ｆ", "£"],
    *"!?$^*[]%_\\'\"-.,\n\t\u00a0。।×",
    *" " * 14,
]


@pytest.mark.parametrize("fold", [True, False])
def test_a_database_finds_exactly_the_same_words(database, fold):
    rng = np.random.default_rng(0)
    pieces = [*PIECES, *([] if database.dialect == "postgres" else ["\0"])]
    picks = (rng.integers(len(pieces), size=rng.integers(16)) for _ in range(500))
    texts = [None, "", *("".join(pieces[at] for at in pick) for pick in picks)]
    database.put("texts", {"id": range(len(texts)), "body": texts})
    dialect = dialect_named(database.dialect)
    inputs = Inputs(Frame({"body": pa.array(texts)}), texts=("body",), dialect=dialect)
    words = Words(ngrams=3, characters=(1, 3), min_rows=2, fold=fold)
    terms = []
    for generator in (words, *words.companions()):
        (candidates,) = generator.propose(inputs, [])
        assert candidates.count > 20
        terms += [candidates.expression(j) for j in rng.permutation(candidates.count)[:60]]
    listing = ", ".join(f"{term.sql(dialect)} AS t{at}" for at, term in enumerate(terms))
    found = database.fetch(f"SELECT {listing} FROM texts ORDER BY id")
    for term, values in zip(terms, found.values(), strict=True):
        np.testing.assert_allclose(values, inputs.values(term), 1e-14, err_msg=term.name)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("FREE Été!", True),
        ("a free-ÉTÉ", True),
        ("free, été", False),
        ("free  été", False),
        ("carefree été", False),
        ("free étés", False),
    ],
)
def test_the_words_of_a_portable_phrase_are_one_character_apart(text, found):
    phrase = Phrase("body", Tokenizer("portable"), ("free", "été"))
    assert phrase.evaluate(Frame({"body": pa.array([text])})).tolist() == [found]


def test_an_exportable_model_predicts_the_same_in_the_database(database):
    data = corpus({"Free entry": 2, "ПРИЗ": 2, "免费": -2}, decoys=["free", "entry", "免", "费"])
    model = select(data, exportable=database.dialect)
    assert {'body has "free entry"', 'body has "приз"', 'body has "免费"'} <= names(model)
    database.put("texts", {"id": range(len(data["body"])), "body": data["body"]})
    found = database.fetch(model.to_sql("texts", dialect=database.dialect, key="id"))
    predicted = np.array(found["prediction"])[np.argsort(found["id"])]
    np.testing.assert_allclose(predicted, model.predict(pa.table(data)), atol=1e-12)


def test_a_refusal_names_the_term():
    with pytest.raises(ss.StreamselError, match=r"body has \"prize\".*exportable='sqlite'"):
        select(corpus({"prize": 2})).to_sql("texts", dialect="sqlite")
    with pytest.raises(ss.StreamselError, match=r"body component 1 .*exportable='duckdb'"):
        select(topics(300, 0), generate=[ss.generators.Components()]).to_sql("texts")
    with pytest.raises(ss.StreamselError, match=r"words of body .*exportable='duckdb'"):
        select(topics(300, 0)).to_sql("texts")


def test_what_cannot_be_exported_is_not_paid_for():
    model = select(topics(300, 0), exportable="duckdb")
    assert "components" not in {totals.generator for totals in model.trail.totals if totals.tested}
    with pytest.warns(ss.StreamselWarning, match="Use the portable tokenizer"):
        words = Words(tokenizer="unicode")
        assert not select(corpus({"prize": 2}), exportable="duckdb", generate=[words]).n_tested
