"""How a policy is learnt, and the default method."""
