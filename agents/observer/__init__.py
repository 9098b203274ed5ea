"""The Observer and its two policies."""
