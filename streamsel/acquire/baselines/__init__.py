"""The published and the fixed methods, which are there to compare with."""
