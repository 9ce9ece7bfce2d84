"""Tokens, and the expressions and generators that read them."""
