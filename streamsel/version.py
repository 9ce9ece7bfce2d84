"""The release, which a model records."""

__version__ = "0.2.0"
