"""A real Fourier transform in C, generated for its length, its window and the bins in use."""
