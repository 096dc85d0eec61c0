"""Which of a plant's values matter to its outputs."""
