"""The release, which a model records."""

__version__ = "0.1.0"
