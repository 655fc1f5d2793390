"""Puts the same loads on several servers, one at a time, and tabulates the results."""
