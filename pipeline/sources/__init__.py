"""Readers of raw recordings and their labels."""
