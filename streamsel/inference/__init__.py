"""Families, the working fit and honest p-values. Everything here works on arrays."""
