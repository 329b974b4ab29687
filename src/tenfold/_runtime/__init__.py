"""When to evaluate, and reports on what was done."""
