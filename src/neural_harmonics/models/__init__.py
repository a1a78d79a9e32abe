"""Backbones, the projector, and the saved encoder."""
