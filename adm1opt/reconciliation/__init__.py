"""Whether to believe an estimate: methods against each other, the readings and the physics."""
