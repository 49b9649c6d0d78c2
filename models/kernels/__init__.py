"""numba kernels for CPU matrix products and convolutions. They are imported lazily: remote code may lack numba."""
