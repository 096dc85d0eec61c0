"""Moving-horizon estimation with the collocation model."""
