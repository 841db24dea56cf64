"""What traced arrays cannot do, and the way round each."""

from ..._errors import DTypeError
from ..assignment import INTO_PLAIN
from ..locations import called, subscripting

_OUTSIDE = "call it outside the jitted function, and pass its result in"
_BY_VALUE = "the shape of its result would depend on the values, so"

WAYS_ROUND = {
    "sort argsort lexsort partition argpartition sort_complex median nanmedian percentile nanpercentile quantile "
    "nanquantile": f"einjit does not sort, so {_OUTSIDE}, or use `max` and `argmax`",
    "fft": f"einjit has no FFT, so {_OUTSIDE}, or multiply a short axis by the matrix `np.fft.fft(np.eye(n))`",
    "eig eigh eigvals eigvalsh svd svdvals qr pinv lstsq matrix_rank cond polyfit roots": (
        f"einjit has no eigenvalue, singular-value or QR decomposition, so {_OUTSIDE}, or use `solve` or `cholesky`"
    ),
    "nonzero flatnonzero argwhere trim_zeros": f"{_BY_VALUE} keep the mask, and use `np.where(mask, x, 0)` or `where=`",
    "unique unique_all unique_counts unique_inverse unique_values union1d intersect1d setdiff1d setxor1d": (
        f"{_BY_VALUE} {_OUTSIDE}"
    ),
    "bincount histogram histogram2d histogramdd reduceat": (
        "add into a fixed number of bins with `np.add.at(np.zeros_like(x, shape=bins), indices, weights)`"
    ),
    "flat": "use `.reshape(-1)`",
    "strides flags base data ctypes shares_memory may_share_memory": "a traced array has no memory to look at",
}


class FormError(Exception):
    """A row cannot serve these arguments. Its words follow "np.name does not take traced arrays"."""


def way_round(key: str) -> str:
    """For a name such as "sort", "linalg.eig" or "fft.rfft"."""
    parts = key.split(".")
    ways = (way for names, way in WAYS_ROUND.items() if {parts[0], parts[-1]} & {*names.split()})
    return next(ways, f"{_OUTSIDE}, or build it from the functions that the manual lists for traced arrays")


def of_value() -> DTypeError:
    if subscripting() == "store":
        return _of_store()
    return DTypeError(
        "a traced array has no values yet, so Python cannot branch on it or convert it; "
        "use `einjit.where` and einjit's other operations, or name the argument in `static=`"
    )


def of_conversion() -> DTypeError:
    if (use := subscripting()) == "store":
        return _of_store()
    (name, function), start = called(), "a traced array has no values yet, so"
    if use == "load" or name.endswith("take"):
        return DTypeError(
            f"{start} NumPy cannot index a plain array with it; use `einjit.take(table, indices, axis)`, "
            "or pass the table as an argument"
        )
    module = str(getattr(function, "__module__", None))
    if module.startswith("scipy"):
        way = "SciPy's functions that follow the array API take it if SCIPY_ARRAY_API=1 is set before SciPy is imported"
    elif module.startswith("numpy") and name.endswith("array"):
        way = "leave the call out, give it `like=x` for any traced `x`, or join arrays with `np.stack`"
    else:
        way = (
            "call NumPy's functions on the traced array itself, join a list of them with `np.stack`, cast with "
            "`.astype`, look up with `einjit.take`, or name the argument in `static=`"
        )
    return DTypeError(f"{start} {name or 'NumPy'} cannot convert it to a plain array; {way}")


def _of_store() -> DTypeError:
    return DTypeError(f"a traced array has no values yet, so NumPy {INTO_PLAIN}")
