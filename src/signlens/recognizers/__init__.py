"""One recognizer for each model family: features, networks and a decoder behind one interface."""
