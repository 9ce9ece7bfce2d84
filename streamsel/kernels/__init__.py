"""Numeric blocks of candidates, and the kernels that sweep them."""
