"""Models bound to a plant, and the compiled integrator that runs them."""
