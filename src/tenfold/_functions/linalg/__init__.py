"""Products over any algebra, factorisations and Fourier transforms."""
