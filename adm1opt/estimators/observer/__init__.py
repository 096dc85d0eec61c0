"""Causal estimation with a recurrent network that is trained on twins of the plant."""
