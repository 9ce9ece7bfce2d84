"""A stream is one window of rows after another, each searched and fitted as a table is.

`run.py` cuts the rows into windows and keeps the checkpoint. `search.py` carries one selection,
with one wealth, from each window to the next. River's estimators share the second.
"""
