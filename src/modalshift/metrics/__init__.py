"""Scores of masks against truth."""
