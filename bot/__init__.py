"""What people touch: command line, settings, Slack, alert intake and the incident workflow."""
