"""Scores, tables and pictures. Nothing here imports torch unless it has to predict first."""
