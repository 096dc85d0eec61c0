"""What all HTML pages share: their frame, and the figures of an estimate. Each page is self-contained."""
