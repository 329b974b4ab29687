"""The dtype `bfloat16`. It has a module to itself because ml_dtypes is slow to import, and few programs need it."""

from tenfold._base import dtypes

bfloat16 = dtypes.bfloat16()
