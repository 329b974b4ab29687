"""Opening the pickles of version 0.1, which name a tensor's constructor, or a function, by a module of `_api`."""

import importlib
import sys

import tenfold._functions.methods.attaching  # noqa: F401

_HOMES = {
    "tenfold": """
        arithmetic complex_edges creation files fuse.call inspection joining padding parts powers products scans
        scattering searching selection skeletons.dynamic skeletons.fixed statistics structured
    """,
    "tenfold.fft": "fourier",
    "tenfold.linalg": "linear_algebra",
    "tenfold.prims": "prims.descriptors prims.execution prims.planning prims.strategies",
    "tenfold.random": "random",
    "tenfold.special": "special",
    "tenfold._functions.maths.datatypes": "datatypes",
    "tenfold._functions.shapes.traversal": "traversal",
    "tenfold._functions.shapes.views": "views",
    "tenfold._tensor.layouts": "layouts",
}

__path__: list[str] = []  # which makes this a package
for _home, _modules in _HOMES.items():
    for _module in _modules.split():
        sys.modules[f"{__name__}.{_module}"] = importlib.import_module(_home)
        sys.modules.setdefault(f"{__name__}.{_module.partition('.')[0]}", sys.modules[__name__])
