"""From grown trees to one model."""
