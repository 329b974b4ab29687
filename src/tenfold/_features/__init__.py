"""What is built on tensors and the compiler: `fuse`, skeletons, files and primitives."""
