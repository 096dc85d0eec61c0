"""The tables of a plant file, with their units and substrates."""
