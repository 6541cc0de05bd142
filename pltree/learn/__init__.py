"""The learner. `fit.py` runs its stages, and `grow/builder.py` is its heart. See docs/how-it-works.md."""
