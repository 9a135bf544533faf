"""Training of the `pose-encoder` architecture."""
