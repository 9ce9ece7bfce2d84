"""How a policy is learnt, and the default method."""

from streamsel.errors import require

require("torch", "acquire")
