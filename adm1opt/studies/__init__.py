"""Paired Monte Carlo twin experiments."""
