"""The Probe: read-only tools over a live cluster or a snapshot."""
