"""The Array API standard's linear algebra, and NumPy's. Products are compiled; factorisations call NumPy."""

from tenfold._base.errors import LinAlgError
from tenfold._functions.dispatch.numpy_names import like_linalg as _like_linalg
from tenfold._functions.linalg.matrices import det, diagonal, eig, eigvals, multi_dot, outer, trace
from tenfold._functions.linalg.products import matmul, tensordot, vecdot
from tenfold._functions.linalg.sectored import truncated_svd
from tenfold._functions.methods.attaching import publish as _publish
from tenfold._functions.shapes.views import matrix_transpose

cholesky = _like_linalg("cholesky")
cond = _like_linalg("cond")
cross = _like_linalg("cross", operands=2)
eigh = _like_linalg("eigh")
eigvalsh = _like_linalg("eigvalsh")
inv = _like_linalg("inv")
lstsq = _like_linalg("lstsq", operands=2)
matrix_norm = _like_linalg("matrix_norm")
matrix_power = _like_linalg("matrix_power")
matrix_rank = _like_linalg("matrix_rank")
norm = _like_linalg("norm")
pinv = _like_linalg("pinv")
qr = _like_linalg("qr")
slogdet = _like_linalg("slogdet")
solve = _like_linalg("solve", operands=2)
svd = _like_linalg("svd")
svdvals = _like_linalg("svdvals")
tensorinv = _like_linalg("tensorinv")
tensorsolve = _like_linalg("tensorsolve", operands=2)
vector_norm = _like_linalg("vector_norm")

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv",
    "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm",
    "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace",
    "truncated_svd", "vecdot", "vector_norm",
]  # fmt: skip

_publish(__name__, __all__, *map(globals().get, __all__))
