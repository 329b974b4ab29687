"""`tenfold run --check`: running compiled code on NumPy too, and comparing what the two leave behind.

The program itself runs only the compiled code. NumPy's side runs in a sealed copy of the process, which is made just
before, so side effects happen once.
"""
