"""Drafting a first plant file from the columns of a log."""
