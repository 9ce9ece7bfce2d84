"""Files of text, and the conversion of their cells into values."""
