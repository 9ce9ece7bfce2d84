"""Streaming feature selection with honest p-values."""

from streamsel.errors import StreamselError, StreamselWarning

__all__ = ["StreamselError", "StreamselWarning"]
