"""The Executor: typed, bounded actions that are verified or undone."""
