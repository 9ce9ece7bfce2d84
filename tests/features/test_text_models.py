import json
import re

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import streamsel as ss
from streamsel.data.frame import Frame
from streamsel.features.generators.generator import Inputs
from streamsel.features.text import tokenizers
from streamsel.features.text.components import Component, singular_vectors
from streamsel.generators import Components, Words, defaults, register_tokenizer
from tests.tables import topics

FILLER = [f"w{i}" for i in range(60)]


def corpus(effects, *, rows=600, seed=0, glue=" ", filler=FILLER, decoys=()):
    """Texts of one length, and a target that moves with each planted phrase."""
    rng = np.random.default_rng(seed)
    texts, y = [], rng.normal(size=rows)
    for row in range(rows):
        planted = [phrase for phrase in (*effects, *decoys) if rng.random() < 0.3]
        y[row] += sum(effects.get(phrase, 0) for phrase in planted)
        fillers = rng.choice(filler, 15 - len(tokenizers.Tokenizer().splitter()(" ".join(planted))))
        texts.append(glue.join(rng.permutation([*fillers, *planted])).ljust(80))
    return {"body": [*texts, None, ""], "y": [*y, 0.0, 0.0]}


def select(data, **options):
    return ss.select(pa.table(data), "y", text=["body"], **options)


def names(model):
    return {term.name for term in model.terms}


COMPONENTS = [*defaults(components=False), Components()]


@pytest.fixture(scope="module")
def pooled():
    return select(topics(600, 0), generate=COMPONENTS)


@pytest.mark.parametrize("generate", [True, False])
@pytest.mark.parametrize("rule", ["auto", "universal"])
def test_words_and_phrases_are_found(generate, rule):
    data = corpus({"FREE entry": 2, "Thanks": -2}, decoys=["free", "entry"])
    model = select(data, generate=generate, rule=rule)
    assert names(model) == {'body has "free entry"', 'body has "thanks"'}


@pytest.mark.parametrize(
    ("word", "parts", "filler"),
    [("免费", ["免", "费"], "的一是不了人我在有他"), ("ฟรี", ["ฟ", "รี"], "กขคงจฉชซญด")],
)
def test_words_are_found_where_there_are_no_spaces(word, parts, filler):
    model = select(corpus({word: 3}, glue="", filler=list(filler), decoys=parts))
    assert model.terms[0].name == f'body has "{word}"'


def test_an_accepted_phrase_grows():
    decoys = ["a b c", "b c d", "a b", "c d"]
    data = corpus({"a b c d": 3}, decoys=decoys, rows=1500)
    assert 'body has "a b c d"' in names(select(data))
    assert 'body has "a b c d"' not in names(select(data, generate=False))


def test_words_meet_other_words_and_columns():
    data = corpus({"cheap": 1.5}, decoys=["pills"], rows=1500)
    cheap, pills = (np.array([w in (t or "") for t in data["body"]]) for w in ("cheap", "pills"))
    data["age"] = np.random.default_rng(1).normal(size=len(cheap))
    data["y"] = data["y"] + cheap * (2.0 * pills + data["age"])
    found = names(select(data))
    assert '(body has "cheap") * (body has "pills")' in found
    assert any("age" in name and '* (body has "cheap")' in name for name in found)


@pytest.mark.parametrize("effect", [np.log, lambda length: 2.0 * (length > 25)])
def test_a_length_is_found_and_no_word_stands_in_for_it(effect):
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, 61)
    lengths = rng.integers(3, 60, 800)
    body = [" ".join(rng.choice(FILLER, count, p=chances / chances.sum())) for count in lengths]
    model = select({"body": body, "y": effect(lengths) + rng.normal(size=800)})
    assert {term.expression.kind for term in model.terms} == {"text-length"}


def test_parts_of_new_names_are_found_by_default():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    body = ["".join(rng.choice(list("abcdefgh"), 6)) + ("ov", "ez")[k] for k in y]
    data = {"body": body, "y": 3 * y + rng.normal(size=600)}
    assert select(data).terms[0].expression.kind == "fragment"
    assert not select(data, generate=[Words(characters=None), *defaults()]).terms


def test_tokens_may_be_given_as_lists():
    rng = np.random.default_rng(0)
    body = [list(rng.choice(["New York", "new", "york", "cat", "dog"], 3)) for _ in range(400)]
    y = [2 * ("New York" in row) + rng.normal(0, 0.3) for row in body]
    model = select({"body": [*body, None, []], "y": [*y, 0.0, 0.0]})
    assert names(model) == {'body has "new york"'}
    predicted = model.predict(pa.table({"body": [["new", "york"], ["new york", None]]}))
    np.testing.assert_allclose(predicted, [0, 2], atol=0.1)


def test_noise_words_are_rarely_selected():
    everything = [Words(characters=(2, 3)), Components(), *defaults()]
    models = [select(corpus({}, rows=200, seed=seed), generate=everything) for seed in range(30)]
    assert min(model.n_tested for model in models) > 100
    assert sum(len(model.terms) for model in models) <= 4  # At most 1.6 are expected.


@pytest.mark.parametrize("body", [None, "", "...", "always the same"])
def test_texts_that_say_nothing_give_no_terms(body):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    data = {"body": pa.array([body] * 60, pa.string()), "x": x, "y": x + rng.normal(size=60) / 3}
    assert names(select(data)) == {"x"}


def test_components_pool_what_words_alone_miss(pooled):
    alone = select(topics(600, 0), generate=defaults(components=False))
    assert not any("component" in name for name in names(alone))
    fresh = topics(600, 1)
    assert pooled.evaluate(fresh)["auc"] > 0.95 > 0.9 > alone.evaluate(fresh)["auc"]
    sides = re.fullmatch(r"body component 1 \((.*) vs (.*)\)", pooled.terms[0].name).groups()
    assert {re.sub(r"\d", "", side) for side in sides} == {"up, up, up", "down, down, down"}


def test_a_component_is_its_documented_sum(pooled):
    component = pooled.terms[0].expression
    weights = component.word_weights()
    texts = pa.array(["up1 UP1 down2 unseen", None, " ".join(w for w in weights if "up" in w)])
    expected = (weights["up1"] + weights["down2"]) / 3**0.5
    first, null, extreme = component.evaluate(Frame({"body": texts}))
    assert (first, null) == (pytest.approx(expected), 0)
    assert extreme in component.limits


def test_the_screen_scores_the_components_that_are_tested():
    inputs = Inputs(Frame(topics(200, 0).select(["body"])), texts=("body",))
    (candidates,) = Components(count=4).propose(inputs, [])
    values = np.array([inputs.values(candidates.expression(j)) for j in range(8)])
    lanes = np.random.default_rng(0).normal(size=(200, 16)).astype(np.float32)
    projected = candidates.block.project(lanes)
    expected = 127 * values @ lanes
    np.testing.assert_allclose(projected, expected, atol=1e-4 * np.abs(expected).max())


def test_singular_vectors_agree_with_lapack():
    rng = np.random.default_rng(0)
    dense = ((rng.random((300, 80)) < 0.3) * 0.85 ** np.arange(80)).astype(np.float32)
    expected = np.linalg.svd(dense - dense.mean(axis=0), full_matrices=False)[2][:5]
    found = singular_vectors(sparse.csr_array(dense), 5, rng)
    np.testing.assert_allclose(np.abs(expected @ found), np.eye(5), atol=1e-3)
    assert singular_vectors(sparse.csr_array(np.tile(dense[:, :2], 9)), 5, rng).shape == (18, 2)


def test_components_depend_on_the_texts_alone(pooled):
    table = topics(600, 0)
    flipped = select(
        table.set_column(1, "y", pa.array(1 - table["y"].to_numpy())), generate=COMPONENTS
    )
    assert flipped.terms[0].expression == pooled.terms[0].expression


def test_a_loaded_model_scores_a_row_exactly_as_in_a_batch(pooled, tmp_path):
    worded = select(corpus({"up1 up2": 2, "down3": 2}), generate=[Words(characters=(2, 3))])
    rows = pa.table({"body": [None, "", "up1 up2 é", *topics(20, 2)["body"].to_pylist()]})
    for model in (pooled, worded):
        model.save(tmp_path / "model.json")
        loaded = ss.load(tmp_path / "model.json")
        assert {t.expression for t in loaded.terms} == {t.expression for t in model.terms}
        singly = [loaded.predict(rows.slice(row, 1))[0] for row in range(len(rows))]
        assert singly == model.predict(rows).tolist()
        assert len(set(singly)) > 1
        assert len(loaded.predict(rows.slice(0, 0))) == 0


def test_a_file_holds_only_the_words_that_are_needed(pooled, tmp_path):
    select(corpus({"prize": 2}), generate=False).save(tmp_path / "words.json")
    saved = json.loads((tmp_path / "words.json").read_text())
    del saved["trail"]  # It names the nearest misses.
    assert "prize" in json.dumps(saved) and not re.search(r"\bw\d", json.dumps(saved))
    component = pooled.terms[0].expression
    assert len(json.dumps(component.to_json())) < 12 * len(component.word_weights())


def test_a_checkpoint_carries_components_on(pooled, tmp_path):
    path, table = tmp_path / "checkpoint.json", topics(600, 0)
    select(table, checkpoint=path, generate=COMPONENTS)
    again = select(table, checkpoint=path, generate=COMPONENTS)
    assert isinstance(again.terms[0].expression, Component)
    assert [t.formula for t in again.terms] == [t.formula for t in pooled.terms]
    with pytest.raises(ss.StreamselError, match="differs in its generators"):
        select(table, checkpoint=path, generate=[Words(tokenizer=re.compile(r"\w+")), *defaults()])


def test_a_pattern_is_saved_with_the_model(tmp_path):
    words = Words(tokenizer=re.compile(r"([A-Z])\S*|w\d+"), fold=False)
    select(corpus({"C++": 2}, decoys=["C", "c++"]), generate=[words]).save(tmp_path / "m.json")
    model = ss.load(tmp_path / "m.json")
    assert names(model) == {'body has "C++"'}
    assert model.transform(pa.table({"body": ["C++", "c++", "C"]}))[0].to_pylist() == [1, 0, 0]


def test_a_function_must_be_registered_before_loading(tmp_path, monkeypatch):
    def tags(text):
        return text.split("|")

    monkeypatch.setattr(tokenizers, "_REGISTERED", {})
    register_tokenizer("tags", tags)
    data = corpus({"Sci Fi": 2}, glue="|", decoys=["sci", "fi"])
    model = select(data, generate=[Words(tokenizer=tags)])
    assert [term.expression.words for term in model.terms] == [("sci fi",)]
    model.save(tmp_path / "m.json")
    monkeypatch.setattr(tokenizers, "_REGISTERED", {})
    with pytest.raises(ss.StreamselError, match=r"m\.json.*register_tokenizer\('tags', "):
        ss.load(tmp_path / "m.json")
    register_tokenizer("tags", tags)
    table = pa.table(data)
    assert ss.load(tmp_path / "m.json").predict(table).tolist() == model.predict(table).tolist()


@pytest.mark.parametrize("split", [str.lower, len, lambda text: [1]])
def test_a_tokenizer_must_return_strings(split, monkeypatch):
    monkeypatch.setattr(tokenizers, "_REGISTERED", {})
    register_tokenizer("odd", split)
    with pytest.raises(ss.StreamselError, match="'odd' must return a list of strings"):
        select(corpus({}, rows=30), generate=[Words(tokenizer="odd")])
