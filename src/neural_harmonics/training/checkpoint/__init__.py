"""Saving a run as it goes, and deciding whether it may be resumed."""
