import re

from streamsel.model.terms import plain_names


def test_a_plain_name_spells_out_the_signs():
    names = ["max(age - 45, 0) * (city = Köln)", "x <= -1.5", "x > -1.5", "a / b", "income"]
    assert plain_names(names) == [
        "max_age_minus_45_0_x_city_is_Koln",
        "x_le_minus_1p5",
        "x_gt_minus_1p5",
        "a_per_b",
        "income",
    ]


def test_plain_names_are_short_and_distinct_in_any_case():
    names = ["a b", "A_B", "a_b_2", "", "?", "2nd", "年齢", "性別", "x" * 80, "x" * 81, 'a":[{']
    plain = plain_names(names)
    assert len({name.lower() for name in plain}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII) for name in plain)
