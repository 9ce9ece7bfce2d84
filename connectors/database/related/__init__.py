"""Features found in the tables that are linked with one table.

`catalogue` reads the links, `survey` follows them into routes, `search` says which summaries
of a route to try next, `parts` computes them, and `source` offers them to a selection.
"""
