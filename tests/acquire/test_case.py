import pytest

from streamsel import StreamselError, StreamselWarning
from tests.acquire.clinic import play


@pytest.mark.parametrize("mean_cost", [0.4, 6])
def test_a_live_case_is_a_row_of_a_run(policy, patients, mean_cost):
    result = policy.run(patients[:25].drop_columns("id"), mean_cost=mean_cost)
    for number, row in enumerate(patients[:25].to_pylist()):
        case = play(policy.start(mean_cost=mean_cost, number=number), row)
        assert (case.queries, case.cost) == (result.queries[number], result.cost[number])
        assert case.prediction == pytest.approx(result.prediction[number], rel=1e-12)


def test_known_values_are_free_and_steer_the_questions(policy):
    east, west = (policy.start(known={"ward": w, "id": "p1"}) for w in ("east", "west"))
    assert (east.next(), west.next()) == ("left", "right")
    assert east.cost == 0
    assert east.prediction > west.prediction


def test_a_known_value_does_not_open_its_panel(policy):
    case = policy.start(known={"left": 0.0})
    assert case.price("right") == 3
    case = policy.start()
    case.observe("left", 0.0)
    assert case.price("right") == 1.5


def test_a_skipped_column_teaches_nothing_and_is_not_asked_for_again(policy):
    case = policy.start(known={"ward": "east"})
    before = case.prediction
    case.skip("left")
    assert case.next() != "left"
    assert (case.prediction, case.cost) == (before, 0)


def test_a_batch_starts_with_the_next_column_and_fits_the_cap(policy):
    for cap in (1, 4, 5.5):
        case = policy.start(max_cost=cap)
        batch = case.next_batch(5)
        assert batch[0] == case.next()
        for column in batch:
            case.observe(column, "east" if column == "ward" else 0.0)
        assert len(set(batch)) == len(batch)
        assert case.cost == cap
        assert case.next_batch() == []


def test_a_correction_is_not_charged(policy):
    case = policy.start(known={"ward": "east"})
    case.observe("left", -2)
    low = case.prediction
    case.observe("left", "2")
    assert low < 0.1 < 0.9 < case.prediction
    assert (case.cost, case.queries) == (3, ["left"])


def test_the_steps_tell_the_story(policy):
    case = play(policy.start(mean_cost=4), {"ward": "west", "right": 2.0})
    assert [(s.column, s.price) for s in case.steps] == [(None, 0), ("ward", 1), ("right", 3)]
    assert "right = 2.0" in str(case)
    assert f"P(ill = yes) = {case.prediction:.3f}" in str(case)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("lefty", 1, "Did you mean 'left'"),
        ("left", "high", "'left' takes a number"),
        ("left", [1, 2], "'left' takes a number"),
        ("dear", 1, "max_cost of 10"),
    ],
)
def test_a_bad_observation_is_refused_and_nothing_is_lost(policy, column, value, message):
    case = policy.start(max_cost=10)
    case.observe("ward", "east")
    before = (case.prediction, case.cost, case.next())
    with pytest.raises(StreamselError, match=message):
        case.observe(column, value)
    assert (case.prediction, case.cost, case.next()) == before


def test_a_misspelt_name_or_label_is_noticed(policy):
    with pytest.raises(StreamselError, match="Did you mean 'ward'"):
        policy.start(known={"wards": "east"})
    with pytest.warns(StreamselWarning, match="Did you mean 'east'"):
        policy.start(known={"ward": "eats"})


def test_only_the_set_encoder_has_attention(policy):
    with pytest.raises(StreamselError, match="joint-dqn"):
        policy.start().attention()
