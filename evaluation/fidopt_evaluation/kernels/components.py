"""Connected components of a mask that is given as runs along x.

A run is the place of its first voxel and the place after its last, in a numbering of the image that leaves a gap
between rows and between slices. Runs are sorted and do not touch along x.
"""

from fidopt_evaluation.kernels.compiler import Ints1, Ints2, helper, kernel


@helper
def _root(parents: Ints1, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def label_runs(starts: Ints1, stops: Ints1, rows: Ints2, labels: Ints1) -> int:
    """Numbers the components from 0, in the order of their first voxels, and returns how many there are.

    Each of `rows` is the step to a neighbouring row, and 1 if its voxels connect diagonally along x.
    """
    count = len(starts)
    for run in range(count):
        labels[run] = run
    for row in range(rows.shape[0]):
        step, slack = rows[row, 0], rows[row, 1]
        first = 0
        for run in range(count):
            low, high = starts[run] + step - slack, stops[run] + step + slack
            while first < count and stops[first] <= low:
                first += 1
            other = first
            while other < count and starts[other] < high:
                one, two = _root(labels, run), _root(labels, other)
                labels[max(one, two)] = min(one, two)
                other += 1
    # A parent comes before its children, so it already holds its component's number.
    found = 0
    for run in range(count):
        if labels[run] == run:
            labels[run] = found
            found += 1
        else:
            labels[run] = labels[labels[run]]
    return found


@kernel
def intersect_runs(starts: Ints1, stops: Ints1, other_starts: Ints1, other_stops: Ints1, found: Ints2) -> int:
    """Writes the two runs and the length of each intersection, and returns how many there are."""
    one = other = count = 0
    while one < len(starts) and other < len(other_starts):
        shared = min(stops[one], other_stops[other]) - max(starts[one], other_starts[other])
        if shared > 0:
            found[count, 0] = one
            found[count, 1] = other
            found[count, 2] = shared
            count += 1
        if stops[one] < other_stops[other]:
            one += 1
        else:
            other += 1
    return count
