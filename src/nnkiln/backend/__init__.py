"""From a graph to a program: partition, lowering, kernels, schedule and codegen, in that order."""
