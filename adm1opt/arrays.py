"""The types of arrays.

An annotation states an array's shape in jaxtyping's notation: `Float[Array, "rows states"]` has a row for each of
`rows` and a column for each state, `"..."` stands for any leading axes, and `"_"` for an axis without a name.
"""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

__all__ = ["Array", "Bool", "Float", "Int", "Shaped"]

Array = np.ndarray
