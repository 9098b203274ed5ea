"""The Slack view of the incident workflow."""
