"""`ten.fuse`: running a NumPy function on real arrays, with its small work compiled and its large work planned."""
