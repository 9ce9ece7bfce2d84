"""The families, one to a file. `streamsel.inference.family` finds them by name."""
