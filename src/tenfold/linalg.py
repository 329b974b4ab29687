"""The Array API standard's linear algebra, and NumPy's. Products are compiled; factorisations call NumPy."""

from tenfold._api.linear_algebra import at_once as _at_once
from tenfold._api.linear_algebra import det, diagonal, multi_dot, outer, trace
from tenfold._api.products import matmul, tensordot, vecdot
from tenfold._api.views import matrix_transpose
from tenfold._base.errors import LinAlgError

cholesky = _at_once("cholesky")
cond = _at_once("cond")
cross = _at_once("cross", operands=2)
eig = _at_once("eig")
eigh = _at_once("eigh")
eigvals = _at_once("eigvals")
eigvalsh = _at_once("eigvalsh")
inv = _at_once("inv")
lstsq = _at_once("lstsq", operands=2)
matrix_norm = _at_once("matrix_norm")
matrix_power = _at_once("matrix_power")
matrix_rank = _at_once("matrix_rank")
norm = _at_once("norm")
pinv = _at_once("pinv")
qr = _at_once("qr")
slogdet = _at_once("slogdet")
solve = _at_once("solve", operands=2)
svd = _at_once("svd")
svdvals = _at_once("svdvals")
tensorinv = _at_once("tensorinv")
tensorsolve = _at_once("tensorsolve", operands=2)
vector_norm = _at_once("vector_norm")

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv",
    "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm",
    "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip
