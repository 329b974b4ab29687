"""Random programs on tensors, on large arrays under `fuse`, and with loops. Each folder has a script, `fuzz`."""
