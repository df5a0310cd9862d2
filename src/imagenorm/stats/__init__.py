"""`Statistics`, its kernels and its stored form. NumPy only."""
