"""Windows over a tensor."""

from tenfold._functions.methods.attaching import publish as _publish
from tenfold._functions.shapes.views import sliding_window_view

__all__ = ["sliding_window_view"]

_publish(__name__, __all__, *map(globals().get, __all__))
