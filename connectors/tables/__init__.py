"""Data that has its types already: arrays, frames, Parquet and Arrow files."""
