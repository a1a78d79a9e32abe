"""Choosing images for a person to look at."""
