"""How the losses of samples, and their weights, become one loss."""

from rushlight.core.element_types import F64
from rushlight.engine.formulas.reductions import Reduction

TOTALS = Reduction(lambda type: ((F64, 0), (F64, 0)), lambda a, a2, b, b2: (a + b, a2 + b2))
RATIO = TOTALS._replace(finish=lambda count, loss, weight: (loss / weight, weight))
