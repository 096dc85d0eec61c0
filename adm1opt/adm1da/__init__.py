"""The equations of ADM1da, as plain arithmetic that every back end can evaluate."""
