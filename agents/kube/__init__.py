"""Kubernetes as the agents see it: kinds, typed objects and the API client."""
