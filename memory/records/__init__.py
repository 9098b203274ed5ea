"""Immutable values that pass between the agents, the stores and the views."""
