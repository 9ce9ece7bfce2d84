"""A fitted policy at work: its prices, its cases and its file. Nothing here imports torch."""
