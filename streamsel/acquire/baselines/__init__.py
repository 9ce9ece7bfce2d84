"""The published and the fixed methods, which are there to compare with."""

from streamsel.errors import require

require("torch", "acquire")
