"""Who is tested next, and with whose wealth."""
