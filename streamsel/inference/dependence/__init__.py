"""How rows depend on each other, and the tests that allow for it."""
