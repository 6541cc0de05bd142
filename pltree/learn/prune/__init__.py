"""From grown trees to one tree of the right size."""
