"""The unscented filter and smoother."""
