"""Reading a plant's tables: from files to a schedule of feeds and a list of readings."""
