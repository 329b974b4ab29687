"""What the rest of the emitter is written with: values, variables, kernels and calls out to Python."""
