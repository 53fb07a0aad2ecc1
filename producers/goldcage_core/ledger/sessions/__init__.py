"""Sessions' records, and the rules that bind a step to its session."""
