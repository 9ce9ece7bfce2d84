"""Pages and plots from plain records."""
