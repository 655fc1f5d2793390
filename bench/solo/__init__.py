"""Benchmarks of Sprocket alone."""
