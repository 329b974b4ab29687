"""Special functions, with SciPy's meanings. They fuse like any other operation."""

from tenfold._api.arithmetic import erf, erfc
from tenfold._api.special import expit, log_softmax, logsumexp, softmax, xlogy

__all__ = ["erf", "erfc", "expit", "log_softmax", "logsumexp", "softmax", "xlogy"]
