"""Models in which a learned term stands for an unknown law, while the balances and bounds stay exact."""
