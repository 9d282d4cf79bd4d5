"""TriTemp-OR."""
