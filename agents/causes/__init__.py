"""The catalogue of causes, each a declaration with its check."""
