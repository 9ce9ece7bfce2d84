"""Drivers tell a `Selection` who is tested next, and on which rows."""
