"""The learner. docs/how-it-works.md gives a reading order; `grow.py` is the place to start."""
