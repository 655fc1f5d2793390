"""Scenarios on Apache's gRPC client for Python. Each is a public function of one fixture, named `f`."""
