"""Scenarios for the HTTP port: the console in a browser, metrics and health."""
