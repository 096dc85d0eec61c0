"""Digesters and trained networks as blocks of users' own optimisation models."""
