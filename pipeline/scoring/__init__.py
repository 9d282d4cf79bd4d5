"""Matching people, the scores, and the official prediction file."""
