"""Reads many inputs: the plan, the completion log and the runner."""
