"""The running bot: its HTTP server, workers and schedules."""
