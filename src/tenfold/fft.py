"""Fourier transforms, as steps of a plan that call NumPy."""

from tenfold._functions.linalg import fourier as _fourier
from tenfold._functions.linalg.fourier import fftfreq, fftshift, ifftshift, rfftfreq
from tenfold._functions.methods.attaching import publish as _publish

fft = _fourier.along_one_axis("fft")
ifft = _fourier.along_one_axis("ifft")
rfft = _fourier.along_one_axis("rfft")
irfft = _fourier.along_one_axis("irfft")
hfft = _fourier.along_one_axis("hfft")
ihfft = _fourier.along_one_axis("ihfft")
fftn = _fourier.along_axes("fftn", None)
ifftn = _fourier.along_axes("ifftn", None)
rfftn = _fourier.along_axes("rfftn", None)
irfftn = _fourier.along_axes("irfftn", None)
fft2 = _fourier.along_axes("fft2", (-2, -1))
ifft2 = _fourier.along_axes("ifft2", (-2, -1))
rfft2 = _fourier.along_axes("rfft2", (-2, -1))
irfft2 = _fourier.along_axes("irfft2", (-2, -1))

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_publish(__name__, __all__, *map(globals().get, __all__))
