"""The client for an OpenAI-compatible model server."""
