"""Readings as text formats, annotated media and speech."""
