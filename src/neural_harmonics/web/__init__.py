"""The labelling page: its server, and the work that goes on behind it."""
