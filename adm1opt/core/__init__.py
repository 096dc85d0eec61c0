"""The equations of ADM1da, written once for every back end."""
