"""Learns a model from examples."""
