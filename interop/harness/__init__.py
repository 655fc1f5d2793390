"""Starts Sprocket or Apache RocketMQ on loopback, and plays suites of scenarios against it."""
