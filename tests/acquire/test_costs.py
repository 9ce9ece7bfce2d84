import pytest

from streamsel import StreamselError
from streamsel.acquire.pool_request import cheap_columns, price_list
from streamsel.acquire.serving.costs import Price, prerequisites, read_costs, total_price

COLUMNS = ["a", "b", "glucose"]


def written(tmp_path, *rows, header="column,cost,group,group_cost"):
    path = tmp_path / "costs.csv"
    path.write_text("\n".join([header, *rows]) + "\n")
    return path


def test_a_file_a_table_and_a_dict_agree(tmp_path):
    expected = {"a": Price(1.0), "b": Price(7.5, "1", 5.0)}
    assert read_costs(written(tmp_path, "a,1,,", "b,7.5,1,5"), COLUMNS) == expected
    table = {"column": ["a", "b"], "cost": [1, 7.5], "group": [None, 1], "group_cost": [1, 5]}
    assert read_costs(table, COLUMNS) == expected
    assert read_costs({"a": 1}, COLUMNS) == {"a": Price(1.0)}


def test_a_column_may_be_called_cost():
    assert read_costs({"cost": 2}, ["cost"]) == {"cost": Price(2.0)}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,-1,,", "0 or more"),
        ("b,,,", "is empty"),
        ("b,dear,,", "'dear'"),
        ("b,inf,,", "finite"),
        ("a,2,,", "second time"),
        ("glucoze,2,,", "Did you mean 'glucose'"),
        (",2,,", "names no column"),
        ("b,2,g,3", "above its cost"),
        ("b,2,,1", "no group"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(StreamselError, match=rf"Row 2 of .*costs\.csv.*{message}"):
        read_costs(written(tmp_path, "a,1,,", row), COLUMNS)


def test_a_bad_header_is_named(tmp_path):
    with pytest.raises(StreamselError, match="no 'cost'"):
        read_costs(written(tmp_path, "a,1", header="column,price"), COLUMNS)


def test_an_unpriced_column_is_an_error():
    with pytest.raises(StreamselError, match="no price for 'b'"):
        price_list(["a", "b"], {"a": Price(2)})


def test_a_panel_is_opened_once_by_its_smallest_surcharge():
    assert total_price([Price(1), Price(10, "g", 2), Price(5, "g", 4)]) == 1 + 2 + 5


def test_cheap_columns_include_those_that_a_selected_panel_makes_cheap():
    prices = {
        "scan": Price(100, "g", 1),
        "same scan": Price(100, "g", 1),
        "other scan": Price(100, "h", 1),
        "question": Price(2),
    }
    others = ["other scan", "question", "same scan", "unpriced"]
    assert cheap_columns(["scan"], others, prices) == ["same scan", "question"]


def test_prerequisites_come_as_text_or_as_lists(tmp_path):
    path = written(tmp_path, "a,1,", "b,1,a", 'glucose,1,"a; b"', header="column,cost,requires")
    table = {"column": COLUMNS, "cost": [1, 1, 1], "requires": [None, ["a"], ["a", "b"]]}
    for costs in (path, table):
        assert [p.requires for p in read_costs(costs, COLUMNS).values()] == [(), ("a",), ("a", "b")]


def test_bad_prerequisites_and_unknown_headers_are_named(tmp_path):
    with pytest.raises(StreamselError, match=r"Row 1.*Did you mean 'glucose'"):
        read_costs(written(tmp_path, "a,1,glucoze", header="column,cost,requires"), COLUMNS)
    with pytest.raises(StreamselError, match=r"'grup_cost'.*Did you mean 'group_cost'"):
        read_costs(written(tmp_path, "a,1,0", header="column,cost,grup_cost"), COLUMNS)
    with pytest.raises(StreamselError, match="'a' requires 'b' requires 'a'"):
        prerequisites({"a": Price(1, requires=("b",)), "b": Price(1, requires=("a",))})
