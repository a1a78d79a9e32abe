"""From DATA to pixels: `dataset` finds the sources, `scan` decodes them, and `cache` keeps them."""
