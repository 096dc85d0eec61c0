"""Self-contained HTML pages. They are given results, and compute nothing."""
