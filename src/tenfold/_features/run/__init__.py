"""`tenfold run`: compiling a whole program that knows nothing of tenfold.

Nothing here imports NumPy until the program does.
"""
