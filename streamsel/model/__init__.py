"""The frozen result of a selection, and its file."""
