"""Windows over a tensor."""

from tenfold._api.views import sliding_window_view

__all__ = ["sliding_window_view"]
