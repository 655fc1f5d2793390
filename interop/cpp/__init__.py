"""Scenarios for Apache's C++ client, through its Python binding. The binding has no transactions, SQL92 or trace."""
