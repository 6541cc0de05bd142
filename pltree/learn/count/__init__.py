"""From codes to count matrices."""
