"""The network measures of Lorena et al., on the graph that ECoL and pymfe build.

A row's neighbourhood is the nearest 15% of all rows under Gower distance. Two rows of the same
class are adjacent if their distance is non-zero and either is in the neighbourhood of the other.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from dmrun.learning.numerics.distances import get_row_distances
from dmrun.learning.numerics.jit import find_rank_bounds, jit_kernel
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import (
    MAX_EXPENSIVE_MEASURE_ROW_COUNT,
    TimeComplexity,
    register_measure,
)

NEIGHBOUR_FRACTION = 0.15
MAX_LANCZOS_ITERATIONS = 200
LANCZOS_RELATIVE_TOLERANCE = 1e-8


class CsrGraph(NamedTuple):
    """An undirected graph, as the lower triangle of its adjacency matrix in CSR format.

    Attributes
    ----------
    row_offsets : ndarray of shape (vertex_count + 1,)
        The start of each vertex's edges in `target_indices`.
    target_indices : ndarray of shape (edge_count,)
        The lower-numbered endpoint of each edge.
    """

    row_offsets: np.ndarray
    target_indices: np.ndarray

    @property
    def degrees(self) -> np.ndarray:
        """The number of edges at each vertex."""
        vertex_count = len(self.row_offsets) - 1
        return np.diff(self.row_offsets) + np.bincount(self.target_indices, minlength=vertex_count)


@cache_in_context
def _get_class_graphs(context: MeasureContext) -> list[CsrGraph]:
    distances = context.get_pairwise_distances("gower")
    # Add 1 because a neighbourhood includes the row itself.
    neighbourhood_size = max(1, round(NEIGHBOUR_FRACTION * context.row_count)) + 1
    radii = np.empty(context.row_count, np.float32)
    distances.scan_blocks(_fill_neighbourhood_radii, neighbourhood_size, radii)
    graphs = []
    for row_indices in context.row_indices_by_class:
        edge_capacity = 2 * neighbourhood_size * len(row_indices) + 1
        graphs.append(
            _build_graph(distances.kernel_args, row_indices.astype(np.uint32), radii, edge_capacity)
        )
    return graphs


@jit_kernel
def _fill_neighbourhood_radii(
    distance_block: np.ndarray, first_row_index: int, neighbourhood_size: int, radii: np.ndarray
) -> None:
    """Fill `radii` with the distance that contains `neighbourhood_size` points.

    Points that tie at that rank are all included or all excluded, whichever is closer in count.
    """
    for offset in range(len(distance_block)):
        lower_bits, upper_bits, lower_count, upper_count = find_rank_bounds(
            distance_block[offset].view(np.int32), neighbourhood_size, neighbourhood_size
        )
        include_ties = upper_count - neighbourhood_size <= neighbourhood_size - lower_count
        radius_bits = upper_bits if include_ties else max(lower_bits, 0)
        radii[first_row_index + offset] = np.int32(radius_bits).view(np.float32)


@jit_kernel
def _build_graph(
    distance_args: tuple, row_indices: np.ndarray, radii: np.ndarray, edge_capacity: int
) -> CsrGraph:
    """Build the graph on `row_indices`. `edge_capacity` must exceed the number of edges."""
    row_offsets = np.zeros(len(row_indices) + 1, np.int32)
    distance_buffer = np.empty((1, len(radii)), np.float32)
    target_indices = np.empty(edge_capacity, np.int32)
    edge_count = np.uint64(0)
    for i in range(len(row_indices)):
        row_distances = get_row_distances(distance_args, np.int64(row_indices[i]), distance_buffer)
        radius = radii[row_indices[i]]
        for j in range(i):
            distance = row_distances[row_indices[j]]
            # Branchless append: the entry is overwritten unless edge_count is incremented.
            target_indices[edge_count] = j
            is_neighbour = (distance <= radius) | (distance <= radii[row_indices[j]])
            edge_count += np.uint64((distance > 0) & is_neighbour)
        row_offsets[i + 1] = edge_count
    return CsrGraph(row_offsets, target_indices[:edge_count])


@register_measure(
    "lorena.Density",
    "1 minus the neighbour graph's density",
    cost=TimeComplexity(row_exponent=2),
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def graph_sparsity(context: MeasureContext) -> float:
    """1 - E / (N(N - 1)/2), where E is the edge count. Two rows of the same class are adjacent if
    either is among the other's nearest 15% of rows under Gower distance."""
    edge_count = sum(len(graph.target_indices) for graph in _get_class_graphs(context))
    return 1 - 2 * edge_count / (context.row_count * (context.row_count - 1))


@register_measure(
    "lorena.ClsCoef",
    "1 minus the neighbour graph's transitivity",
    cost=TimeComplexity(row_exponent=3, column_exponent=0),
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def graph_openness(context: MeasureContext) -> float:
    """1 - 3T / P, where the graph of graph_sparsity has T triangles and P paths of length two."""
    triangle_count = 0
    path_count = 0
    for graph in _get_class_graphs(context):
        degrees = graph.degrees
        triangle_count += _count_triangles(graph)
        path_count += (degrees * (degrees - 1) // 2).sum()
    return 1 - 3 * triangle_count / max(path_count, 1)


@intrinsic
def _count_set_bits(_typing_context: Any, word_type: Any) -> Any:
    """Emit the CPU's population count instruction, which numba does not expose."""

    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return word_type(word_type), generate_code


@jit_kernel
def _count_triangles(graph: CsrGraph) -> int:
    """Count the lower-numbered common neighbours of each edge's endpoints, with 64-bit bitsets."""
    vertex_count = len(graph.row_offsets) - 1
    neighbour_bitsets = np.zeros((vertex_count, vertex_count // 64 + 1), np.int64)
    triangle_count = 0
    for i in range(vertex_count):
        target_indices = graph.target_indices[graph.row_offsets[i] : graph.row_offsets[i + 1]]
        source_bitset = neighbour_bitsets[i]
        for j in target_indices:
            source_bitset[j >> 6] |= 1 << (j & 63)
        for j in target_indices:
            target_bitset = neighbour_bitsets[j]
            for word_index in range((j >> 6) + 1):
                common_bits = source_bitset[word_index] & target_bitset[word_index]
                triangle_count += _count_set_bits(common_bits)
    return triangle_count


@register_measure(
    "lorena.Hubs",
    "1 minus the neighbour graph's mean hub score",
    cost=TimeComplexity(row_exponent=2),
    depends_on="ties",
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def hub_scarcity(context: MeasureContext) -> float:
    """1 minus the mean of the leading eigenvector, scaled to a maximum of 1, of the adjacency
    matrix in graph_sparsity."""
    max_eigenvalue = 0.0
    hub_scores = np.zeros(1)
    for graph in _get_class_graphs(context):
        # The maximum number of length-two walks from a vertex bounds the squared eigenvalues.
        max_walk_count = _multiply_adjacency_matrix(graph, graph.degrees.astype(float)).max()
        if max_walk_count > max_eigenvalue**2:
            eigenvalue, eigenvector = _compute_leading_eigenpair(graph)
            if eigenvalue > max_eigenvalue:
                max_eigenvalue = eigenvalue
                hub_scores = eigenvector
    if max_eigenvalue == 0:
        return 1.0
    return 1 - hub_scores.sum() / hub_scores.max() / context.row_count


def _compute_leading_eigenpair(graph: CsrGraph) -> tuple[float, np.ndarray]:
    """Return the adjacency matrix's largest eigenvalue and its eigenvector, by Lanczos iteration.

    The start vector is constant, so the result does not depend on row order.
    """
    vertex_count = len(graph.row_offsets) - 1
    max_iterations = min(vertex_count, MAX_LANCZOS_ITERATIONS)
    basis = np.zeros((max_iterations + 1, vertex_count))
    projected_matrix = np.zeros((max_iterations, max_iterations))
    basis[0] = 1 / np.sqrt(vertex_count)
    for basis_size in range(1, max_iterations + 1):
        current_basis = basis[:basis_size]
        residual = _multiply_adjacency_matrix(graph, basis[basis_size - 1])
        projected_matrix[basis_size - 1, :basis_size] = current_basis @ residual
        # The second Gram-Schmidt pass removes the rounding error of the first.
        for _ in range(2):
            residual -= (current_basis @ residual) @ current_basis
        eigenvalues, eigenvectors = np.linalg.eigh(projected_matrix[:basis_size, :basis_size])
        residual_norm = np.linalg.norm(residual)
        error_bound = residual_norm * abs(eigenvectors[-1, -1])
        if error_bound <= LANCZOS_RELATIVE_TOLERANCE * abs(eigenvalues[-1]):
            break
        basis[basis_size] = residual / residual_norm
    return eigenvalues[-1], np.abs(eigenvectors[:, -1] @ current_basis)


@jit_kernel
def _multiply_adjacency_matrix(graph: CsrGraph, vector: np.ndarray) -> np.ndarray:
    """Return the product of the symmetric adjacency matrix of `graph` and `vector`."""
    product = np.zeros(len(vector))
    target_indices = graph.target_indices.view(np.uint32)
    for i in range(len(vector)):
        row_sum = 0.0
        source_value = vector[i]
        for edge in range(np.uint32(graph.row_offsets[i]), np.uint32(graph.row_offsets[i + 1])):
            row_sum += vector[target_indices[edge]]
            product[target_indices[edge]] += source_value
        product[i] += row_sum
    return product
