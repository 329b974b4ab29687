"""The constants and dtypes of the Array API standard."""

import math

from tenfold._base import dtypes

__array_api_version__ = "2025.12"

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None

bool = dtypes.BOOL
int8 = dtypes.INT8
int16 = dtypes.INT16
int32 = dtypes.INT32
int64 = dtypes.INT64
uint8 = dtypes.UINT8
uint16 = dtypes.UINT16
uint32 = dtypes.UINT32
uint64 = dtypes.UINT64
float16 = dtypes.FLOAT16
float32 = dtypes.FLOAT32
float64 = dtypes.FLOAT64
complex64 = dtypes.COMPLEX64
complex128 = dtypes.COMPLEX128
