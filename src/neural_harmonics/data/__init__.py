"""Finding, decoding and caching images."""
