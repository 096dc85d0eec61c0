"""Shipped data: IPOPT option profiles and integrator tolerances."""
