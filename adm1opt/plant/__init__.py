"""Plant files, substrates, units and logs."""
