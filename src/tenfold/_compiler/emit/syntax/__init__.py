"""Native code for each kind of statement and expression."""
