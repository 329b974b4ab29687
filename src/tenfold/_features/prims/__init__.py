"""The strict layer of `tenfold.prims`."""
