"""The parts of `bench/grpc`."""
