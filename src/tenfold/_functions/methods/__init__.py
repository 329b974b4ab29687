"""The operators and methods of `Tensor` that call functions. Importing `attaching` gives them to it."""
