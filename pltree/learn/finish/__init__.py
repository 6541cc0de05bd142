"""After growth: from the grown trees to one model of the right size."""
