"""From a running function to its normalised syntax tree, and what is learnt about its values."""
