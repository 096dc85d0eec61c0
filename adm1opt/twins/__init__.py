"""Simulated plants whose truth is known, and the scorer."""
