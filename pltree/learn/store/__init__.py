"""Where the rows live: in memory, on disk or on a cluster. The learner cannot tell which."""
