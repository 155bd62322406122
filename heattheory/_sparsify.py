"""Random sparsification of a layer's weights."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from heattheory._arguments import OPEN_PROBABILITY, POSITIVE, Floats, Range, Value

_FINITE = Range(-np.inf, np.inf, "()")


def _checked(matrix: Value) -> Floats:
    dense = matrix.toarray() if sparse.issparse(matrix) else matrix
    _FINITE.check(matrix=dense)
    if np.ndim(dense) != 2:
        raise ValueError(f"matrix must have shape (outputs, inputs); got {np.shape(dense)}")
    return np.asarray(dense, dtype=float)


def keep_rates(dense: Floats, *, alpha: float, beta: float) -> Floats:
    """h·a²/(βα²‖A‖_F²) for each entry. Capped at 1, it is the chance that `sparsify` keeps it."""
    if not dense.any():
        return np.zeros_like(dense)
    # Scaled first, so that the squares neither overflow nor vanish.
    share = (dense / np.abs(dense).max()) ** 2
    return dense.shape[0] * share / (beta * alpha**2 * share.sum())


def sparsify(
    matrix: ArrayLike | sparse.sparray,
    *,
    alpha: float,
    beta: float,
    rng: np.random.Generator | int | None = None,
) -> sparse.csr_array:
    """An unbiased sparse Â of an h-row ``matrix`` A, in float64.

    For any fixed x, ‖Âx - Ax‖ ≤ α‖A‖_F‖x‖ with probability at least 1 - β. Each entry is kept with
    probability p = min(1, h·a²/(βα²‖A‖_F²)) and divided by p, so at most h/(βα²) are kept on
    average. The factor h cannot be avoided: a column of ones needs nearly all its entries.

    >>> import numpy as np
    >>> thinned = sparsify(np.ones((10, 4000)), alpha=0.5, beta=0.1, rng=0)
    >>> thinned.shape, 300 < thinned.nnz < 500
    ((10, 4000), True)
    """
    POSITIVE.check_scalar(alpha=alpha)
    OPEN_PROBABILITY.check_scalar(beta=beta)
    dense = _checked(matrix)
    if not dense.any():
        return sparse.csr_array(dense)
    keep = np.minimum(keep_rates(dense, alpha=alpha, beta=beta), 1)
    kept = np.random.default_rng(rng).random(dense.shape) < keep
    return sparse.csr_array((dense[kept] / keep[kept], np.nonzero(kept)), shape=dense.shape)


def allowed_alpha(
    matrix: ArrayLike | sparse.sparray, inputs: ArrayLike, *, shift: Value, lipschitz: float = 1.0
) -> Value:
    """The α at which `sparsify` moves a layer's output by at most ``shift``: δ/(λ‖A‖_F‖x‖).

    One value for each x in ``inputs``, of shape (..., columns); infinite if A or x is 0. Take
    ``shift`` from `allowed_shift` or `flat_allowed_shift`. λ is the ``lipschitz`` constant of an
    activation next to the layer, which must send 0 to 0 if it comes first.

    >>> print(allowed_alpha([[3, 4]], [0, 2], shift=0.1))
    0.01
    """
    dense = _checked(matrix)
    _FINITE.check(inputs=inputs)
    POSITIVE.check(shift=shift, lipschitz=lipschitz)
    points = np.asarray(inputs, dtype=float)
    if points.shape[-1:] != dense.shape[1:]:
        raise ValueError(f"inputs must have shape (..., {dense.shape[1]}); got {points.shape}")
    with np.errstate(divide="ignore"):
        return shift / (lipschitz * np.linalg.norm(dense) * np.linalg.norm(points, axis=-1))
