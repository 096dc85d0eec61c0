"""ADM1da bound to a plant: simulation, and the estimation problem of a plant and its log."""
