"""Estimate what is happening inside an anaerobic digester."""
