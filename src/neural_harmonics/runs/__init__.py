"""A run's folder: its files, the lock on it, and what it says of how the run went."""
