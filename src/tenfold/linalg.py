"""The Array API standard's linear algebra, and NumPy's. Products are compiled; factorisations call NumPy."""

from tenfold._api.linear_algebra import det, diagonal, eig, eigvals, multi_dot, outer, trace
from tenfold._api.linear_algebra import from_numpy as _from_numpy
from tenfold._api.products import matmul, tensordot, vecdot
from tenfold._api.views import matrix_transpose
from tenfold._base.errors import LinAlgError

cholesky = _from_numpy("cholesky")
cond = _from_numpy("cond")
cross = _from_numpy("cross", operands=2)
eigh = _from_numpy("eigh")
eigvalsh = _from_numpy("eigvalsh")
inv = _from_numpy("inv")
lstsq = _from_numpy("lstsq", operands=2)
matrix_norm = _from_numpy("matrix_norm")
matrix_power = _from_numpy("matrix_power")
matrix_rank = _from_numpy("matrix_rank")
norm = _from_numpy("norm")
pinv = _from_numpy("pinv")
qr = _from_numpy("qr")
slogdet = _from_numpy("slogdet")
solve = _from_numpy("solve", operands=2)
svd = _from_numpy("svd")
svdvals = _from_numpy("svdvals")
tensorinv = _from_numpy("tensorinv")
tensorsolve = _from_numpy("tensorsolve", operands=2)
vector_norm = _from_numpy("vector_norm")

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv",
    "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm",
    "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip
