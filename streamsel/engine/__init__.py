"""The search for terms. `search.py` is the loop, and explains it."""
