"""One sweep over a label map finds the surfaces of all its structures.

A surface element is a voxel corner around which a structure fills some of the eight voxels but not all. It is packed
into one integer, so that a plain sort groups the elements by structure and then by row:

    structure (15 bits) | z, y and x of the corner (40 bits) | which of the eight voxels are filled (8 bits)

A row is first marked, many voxels at once, in `marks`. `words` is the same memory, so eight marks are passed at a step.
"""

from numba import uint8, uint64
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from fidopt_evaluation.kernels.compiler import Ints1, Ints2, Labels1, Labels3, Mask1, kernel


@kernel
def relabel(labels: Labels1, table: Labels1) -> int:
    for at in range(len(labels)):
        labels[at] = table[labels[at]]
    return 0


@kernel
def count_overlap(first: Labels3, second: Labels3, marks: Mask1, words: Ints1, counts: Ints2) -> int:
    """Adds each structure's voxels in the first, in the second and in both. The low faces are another block's."""
    for z in range(1, first.shape[0]):
        for y in range(1, first.shape[1]):
            ones, others = first[z, y], second[z, y]
            # The last voxel of each run.
            for x in range(len(ones) - 1):
                marks[x] = ((ones[x] ^ ones[x + 1]) | (others[x] ^ others[x + 1])) != 0
            marks[len(ones) - 1], before = 1, 0
            for at in range(len(words)):
                word = words[at]
                while word:
                    x = 8 * at + (trailing_zeros(word) >> 3)
                    word &= word - 1
                    one, other = ones[uint64(x)], others[uint64(x)]
                    counts[one, 0] += x - before
                    counts[other, 1] += x - before
                    counts[one, 2] += (x - before) * (one == other)
                    before = x
    return 0


@kernel
def collect_elements(block: Labels3, first: int, shifts: Ints1, marks: Mask1, words: Ints1, elements: Ints1) -> int:
    """Writes as many elements as fit, and returns how many there are. `first` is the first corner, packed."""
    count = 0
    for z in range(block.shape[0] - 1):
        for y in range(block.shape[1] - 1):
            a, b, c, d = block[z, y], block[z, y + 1], block[z + 1, y], block[z + 1, y + 1]
            for x in range(len(a) - 1):
                here = a[x]
                near = (here ^ b[x]) | (here ^ c[x]) | (here ^ d[x]) | (here ^ a[x + 1])
                marks[x] = (near | (here ^ b[x + 1]) | (here ^ c[x + 1]) | (here ^ d[x + 1])) != 0
            row = first + (z << shifts[0]) + (y << shifts[1])
            for at in range(len(words)):
                word = words[at]
                while word:
                    x = 8 * at + (trailing_zeros(word) >> 3)
                    word &= word - 1
                    left, right = uint64(x), uint64(x + 1)
                    cell = (a[left], a[right], b[left], b[right], c[left], c[right], d[left], d[right])
                    waiting = 0
                    for other in range(8):
                        waiting |= (cell[other] != 0) << (7 - other)
                    while waiting:
                        voxel = int(leading_zeros(uint8(waiting)))
                        structure = block[
                            uint64(z + (voxel >> 2)), uint64(y + (voxel >> 1 & 1)), uint64(x + (voxel & 1))
                        ]
                        filled = 0
                        for other in range(8):
                            filled |= (cell[other] == structure) << (7 - other)
                        waiting &= ~filled
                        if count < len(elements):
                            elements[uint64(count)] = (int(structure) << 48) | (row + (x << 8)) | filled
                        count += 1
    return count
