"""What an analyst asks of a tree: constraints, dictated splits and edits."""
