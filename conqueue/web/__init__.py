"""The JSON API, the metrics and the dashboard. They use the public client only."""
