"""tenfold as one of xarray's back ends for chunked arrays."""
