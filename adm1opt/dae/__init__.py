"""How a DAE, its inputs and its readings are stated. This package knows nothing of digesters."""
