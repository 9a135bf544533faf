"""Training of the pixel detectors."""
