"""Features found in the tables that are linked with one table.

`catalogue` finds the links, `survey` follows them into routes, `space` says which summaries of a
route to try next, and `source` offers them to a selection.
"""
