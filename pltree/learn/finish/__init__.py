"""From grown trees to one model of the right size."""
