import re
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from streamsel import StreamselError
from streamsel.data.frame import Frame
from streamsel.features.catalogue import generators_for
from streamsel.features.generators.generator import Inputs
from streamsel.features.text.phrases import Fragment, Phrase
from streamsel.features.text.tokenizers import Tokenizer, written
from streamsel.features.text.tokens import Tokens
from streamsel.generators import Components, Cooccurrences, Phrases, Words, register_tokenizer


def random_texts(pieces, rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return [None, "", *(" ".join(rng.choice(pieces, rng.integers(9))) for _ in range(rows))]


def inputs_of(texts):
    return Inputs(Frame({"body": pa.array(texts, pa.string())}), texts=("body",))


def offered(generators, inputs, terms=()):
    """Each candidate with its rows. Its block and its expression must agree on them."""
    found = {}
    for candidates in (
        c for g in generators if g.name != "lengths" for c in g.propose(inputs, terms)
    ):
        columns = candidates.block.matrix.toarray().T
        for j, column in enumerate(columns):
            if candidates.allowed is None or candidates.allowed[j]:
                expression = candidates.expression(j)
                np.testing.assert_array_equal(inputs.values(expression), column)
                assert expression not in found
                found[expression] = set(np.flatnonzero(column))
    return found


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("FREE entry, don’t 'wait'!", ["free", "entry", "don't", "wait", "!"]),
        ("£1.50/msg", ["£", "1", "50", "msg"]),
        ("Straße STRASSE", ["strasse", "strasse"]),
        ("Cafe\u0301 CAFÉ", ["café", "café"]),
        ("ｆｒｅｅ ﬁne 𝐁𝐎𝐋𝐃", ["free", "fine", "bold"]),
        ("ΟΔΟΣ οδος İzmir", ["οδοσ", "οδοσ", "izmir"]),
        ("soft\u00adware a\u200bb c\u00a0d", ["software", "a", "b", "c", "d"]),
        ("हिन्दी भाषा। தமிழ்", ["हिन्दी", "भाषा", "தமிழ்"]),
        ("مَرْحَبًا، بك", ["مَرْحَبًا", "بك"]),
        ("免费iPhone、ｶﾞです", ["免", "费", "iphone", "ガ", "で", "す"]),
        ("ฟรีที่", ["ฟ", "รี", "ที่"]),
        ("무료 입장", ["무료", "입장"]),
        ("ok👍🏽❤️🇫🇷🇩🇪", ["ok", "👍", "🏽", "❤", "🇫🇷", "🇩🇪"]),
        (" \t\0", []),
    ],
)
def test_every_script_is_split(text, tokens):
    assert Tokenizer().splitter()(text) == tokens
    column = Tokens(pa.array([None, text]), Tokenizer())
    assert [column.words[code] for code in column.codes if code] == tokens


def test_an_accent_elsewhere_does_not_change_how_ascii_is_split():
    split = Tokenizer().splitter()
    for point in range(128):
        text = f"a{chr(point)}b {chr(point)}"
        assert split(f"{text} é") == [*split(text), "é"]


def test_phrases_are_written_as_their_script_is():
    assert written(["免", "费", "iphone", "now"]) == "免费 iphone now"
    assert Phrase("body", Tokenizer(), ("free", "entry")).name == 'body has "free entry"'
    assert Fragment("body", Tokenizer(), "ing", False, True).name == 'body has "*ing"'


def test_a_phrase_does_not_run_on_into_the_next_row():
    frame = Frame({"body": pa.array(["x", "a free", None, "entry", "Free -- entry", "free"])[1:]})
    phrase = Phrase("body", Tokenizer(), ("free", "entry"))
    assert phrase.evaluate(frame).tolist() == [0, 0, 0, 1, 0]


def test_ngrams_are_those_that_plain_counting_finds():
    texts = random_texts(["a", "b", "c", "d", "new york", "e"])
    rows = defaultdict(set)
    for row, text in enumerate(texts):
        words = tuple((text or "").split())
        for length in (1, 2, 3):
            for start in range(len(words) - length + 1):
                rows[words[start : start + length]].add(row)
    expected = {
        gram: held
        for gram, held in rows.items()
        if len(held) >= 4 and held not in (rows.get(gram[1:]), rows.get(gram[:-1]))
    }
    words = Words(ngrams=3, min_rows=4, characters=None)
    found = offered([words, *words.companions()], inputs_of(texts))
    assert {phrase.words: held for phrase, held in found.items()} == expected
    assert ("new", "york") not in expected and ("a", "b", "c") in rows


def test_hashtags_mentions_and_emoticons_are_tokens():
    text = "#Win @jo_e a@b.c great:) :-D http://x <3 <30 #हिंदी"
    marked = ["#win", "@jo_e", "a", "b", "c", "great", ":)", ":-d", "http", "x", "<3", "<", "30"]
    assert Tokenizer().splitter()(text) == [*marked, "#हिंदी"]
    assert Tokenizer("unicode").splitter()("#win :(") == ["win"]


def test_texts_are_split_alike_in_slices_of_any_size(monkeypatch):
    texts = pa.array(["b a", None, "", "c c b!", "a"] * 3)
    whole = Tokens(texts, Tokenizer())
    monkeypatch.setattr("streamsel.features.text.tokens._SLICE_BYTES", 16)
    sliced = Tokens(texts, Tokenizer())
    assert whole.counts.tolist() == [2, 0, 0, 4, 1] * 3
    assert (whole.words, whole.codes.tolist()) == (sliced.words, sliced.codes.tolist())


def test_two_characters_of_an_unspaced_script_count_as_one_word():
    inputs, words = inputs_of(random_texts(["免", "费", "a"], 400)), Words(ngrams=1)
    found = {phrase.words for phrase in offered([words], inputs)}
    assert found == {("a",), ("免",), ("费",), *((a, b) for a in "免费" for b in "免费")}


def test_character_ngrams_pool_words():
    texts = random_texts(["unkind", "unwell", "sun", "kindly", "wells", "other"])
    *_, fragments = Words(characters=(2, 4)).companions()
    found = {term.name: rows for term, rows in offered([fragments], inputs_of(texts)).items()}
    for name, pattern in {"un*": r"\bun", "*un*": "un", "*kind*": "kind"}.items():
        rows = {row for row, text in enumerate(texts) if re.search(pattern, text or "")}
        assert found[f'body has "{name}"'] == rows
    assert len(found) == 4  # The fourth is *well*; the rest repeat these or a single word.


def test_offspring_extend_and_accompany_an_accepted_phrase():
    inputs = inputs_of(random_texts(["a b", "c", "d", "a"], 400))
    parent = Phrase("body", Tokenizer(), ("a", "b"))
    longer = {phrase.words for phrase in offered([Phrases()], inputs, [parent])}
    assert longer == {*((w, "a", "b") for w in "abcd"), *(("a", "b", w) for w in "acd")}
    assert {term.name for term in offered([Cooccurrences()], inputs, [parent])} == {
        '(body has "a b") * (body has "c")',
        '(body has "a b") * (body has "d")',
    }


def test_a_pair_of_accepted_words_is_paid_for_once():
    inputs = inputs_of(random_texts(["a", "b", "c"]))
    parents = [Phrase("body", Tokenizer(), (word,)) for word in "ab"]
    assert len(offered([Cooccurrences()], inputs, parents)) == 3


def test_without_text_nothing_is_proposed():
    everything = [Words(characters=(3, 5)), Phrases(), Cooccurrences(), Components()]
    inputs = Inputs(Frame({"x": pa.array([1.0, 2.0])}), numbers=("x",))
    for generator in generators_for(everything)[0]:
        assert generator.name == "levels" or not list(generator.propose(inputs, []))
    assert [g.name for g in generators_for(everything, text=False)[0]] == ["levels"]


def test_a_listed_words_replaces_the_default_for_every_reader():
    mine = Words(tokenizer="portable", min_rows=9)
    generators, generating = generators_for([Components(), mine])
    assert [g for g in generators if isinstance(g, Words)] == [mine]
    assert [g.words for g in generators if hasattr(g, "words")] == [mine] * 4
    assert generating and not generators_for([mine])[1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Words(ngrams=0), "ngrams must be a whole number"),
        (lambda: Words(min_rows=0.01), "min_rows must be a whole number"),
        (lambda: Words(characters=3), r"a pair such as \(3, 5\)"),
        (lambda: Words(characters=(5, 3)), "of at least 5"),
        (lambda: Words(tokenizer=r"\w+"), r"re\.compile"),
        (lambda: Words(tokenizer=re.compile(b"a")), "not a tokenizer"),
        (lambda: Words(tokenizer=lambda text: [text]), "register_tokenizer"),
        (lambda: Components(count=0), "count must be a whole number"),
        (lambda: register_tokenizer("unicode", str.split), "another name"),
        (lambda: register_tokenizer("mine", "split"), "must be a function"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(StreamselError, match=message):
        make()
