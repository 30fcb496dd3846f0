"""How a matrix of int8 is packed for the routine `quantized.linear`, on any processor.

The packed shape is (panels, steps, PANEL, 4): a step holds four neighbouring weights of each of a
panel's output columns, plus 128. Both of the matrix's sizes are padded with zero weights.

AVX2 multiplies bytes two at a time, into 16 bits, and widening those sums costs as much again. So
it adds several steps first. A *run* is the weights that then meet in one sum: the first two, or the
last two, of each of those steps. Any run of 4 fits in 16 bits, and a longer one if it is light.
Each panel notes the longest that is light everywhere in it.
"""

PANEL = 16
COLUMN_PADDING, DEPTH_PADDING = 32, 64
LOWEST_LEVEL, HIGHEST_LEVEL = -63, 64  # of a rounded input; two products never saturate 16 bits
RUNS = (4, 8, 16, 32)
HEAVIEST_RUN = (2**15 - 1) // HIGHEST_LEVEL  # as the sum of its weights' magnitudes
MAX_DEPTH = 2**17  # so that a whole sum fits in 32 bits
