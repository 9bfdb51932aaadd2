"""Step order, row fusion and placement in memory, for the kernels of every target."""
