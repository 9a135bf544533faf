"""Decoders, which turn per-frame predictions into timed segments, and the transcript."""
