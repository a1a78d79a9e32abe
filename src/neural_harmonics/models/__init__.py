"""The encoder: its backbones, the weights that it starts from, and its file."""
