"""The tools that send alerts, one module for each."""
