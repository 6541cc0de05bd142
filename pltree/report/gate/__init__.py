"""Is a batch like the rows of training? `check` counts, in one pass, and judges the counts.

A finding must be large enough to matter and too large for chance. The first keeps a batch of a hundred million
rows from failing on a trifle, and the second keeps one of a hundred rows from failing on its luck.
"""
