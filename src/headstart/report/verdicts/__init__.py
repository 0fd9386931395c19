"""What a result says, in words and tables. A terminal shows these, so they need no plots."""
