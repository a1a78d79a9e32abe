"""Graphs, Laplacians and heat kernels. The names in `__all__` are public."""

from neural_harmonics.spectral.graphs import augmentation_graph, neighbour_graph
from neural_harmonics.spectral.heat import heat_kernel, heat_operator
from neural_harmonics.spectral.laplacians import laplacian

__all__ = ["augmentation_graph", "heat_kernel", "heat_operator", "laplacian", "neighbour_graph"]
