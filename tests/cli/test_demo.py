import re

from tests.cli.running import streamsel


def test_the_demo_is_accurate_on_held_out_rows_at_a_fraction_of_the_cost():
    out = streamsel("demo").out
    model, policy = re.findall(r"(\d+\.\d\d) +(\d+\.\d)%$", out, re.MULTILINE)
    assert "Binomial model of P(diagnosis = malignant)" in out
    assert float(policy[0]) < float(model[0]) < 15
    assert min(float(model[1]), float(policy[1])) > 90
    assert " > " in out.partition("asked, in order")[2]
