"""What a cell means: decided for each column from its text, and recorded in the schema."""
