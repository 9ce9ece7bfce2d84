"""The selection loop. Read it in this order:

- `run.py` takes a `Problem` through the drivers to a model.
- `selection.py` holds the terms and the wealth. It alone pays, tests and admits.
- `drivers/` say who is tested next, and on which rows. `revisiting.py` is the default.
  `tall/` drives a table that exceeds memory, and `stream.py` rows that never end.
- `sweep.py` estimates every candidate's score, cheaply: the source's columns in `column_sweep.py`,
  generated ones in `generator_sweep.py`, and pooled ones in `pools.py`.
- `shortlist.py` keeps the best of those, and `round.py` seeks a winner among them.

A *sweep* is one pass of the screen over all the candidates. A *score* is a squared normal deviate
from the classical test. The *honest* test is never more lenient, and holds its level far in the
tail. A pooled candidate is tested by its *forward values*: each row predicted from earlier rows.

The wealth lies in one *purse* for each generator. A *round* tests every candidate against one
model, and admits at most one. Its *price*, from 0.002 to 0.9, is the share of its purse that each
generator then pays, which sets their levels. A winner earns alpha: see `investing/auction.py`.
"""
