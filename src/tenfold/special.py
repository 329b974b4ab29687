"""Special functions, with SciPy's meanings. They fuse like any other operation."""

from tenfold._functions.maths.arithmetic import erf, erfc
from tenfold._functions.methods.attaching import publish as _publish
from tenfold._functions.reductions.special import expit, log_softmax, logsumexp, softmax, xlogy

__all__ = ["erf", "erfc", "expit", "log_softmax", "logsumexp", "softmax", "xlogy"]

_publish(__name__, __all__, *map(globals().get, __all__))
