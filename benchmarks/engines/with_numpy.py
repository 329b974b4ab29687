"""NumPy, with SciPy's erf: the baseline, and the answers that the others must give."""

import numpy as np
import scipy.special

from benchmarks.engines import Engine, Namespace

ENGINE = Engine(Namespace(np, erf=scipy.special.erf).bind, array=np.asarray)
