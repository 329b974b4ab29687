"""Native code for operators, subscripts and attributes, and the table that library functions join."""
