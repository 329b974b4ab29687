"""CUDA C. It includes nothing, so NVRTC needs no headers, and it is compiled with no contraction."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold._backends.gpu.jobs import THREADS, AccessKey
from tenfold._backends.gpu.writer import KernelText, LocalArray
from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from tenfold._kernels.values import Value, bits_of_constant

ENTRY = "run"

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_TYPES = {BOOL: "bool", FLOAT32: "float", FLOAT64: "double"}
_TYPES |= {x: f"{'unsigned ' * (x.kind == 'u')}{_INTEGERS[x.itemsize]}" for x in dtypes.SIGNED + dtypes.UNSIGNED}
_TYPES[dtypes.INT8] = "signed char"
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<"}
_OPERATORS = {"divide": "/", "and": "&", "or": "|", "xor": "^", "shift_right": ">>", **_WRAPPING}
_OPERATORS |= {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}

_PRELUDE = """\
template <class To, class From> __device__ __forceinline__ To bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };
template <int N, class T> __device__ __forceinline__ Pack<T, N> load_pack(const T* first, int count) {
  if (count >= N && (unsigned long long)first % sizeof(Pack<T, N>) == 0) return *(const Pack<T, N>*)first;
  Pack<T, N> pack;
  for (int i = 0; i < N; i++) pack.at[i] = i < count ? first[i] : T(0);
  return pack;
}
template <int N, class T> __device__ __forceinline__ void store_pack(T* first, int count, Pack<T, N> pack) {
  if (count >= N && (unsigned long long)first % sizeof pack == 0) *(Pack<T, N>*)first = pack;
  else for (int i = 0; i < N; i++) if (i < count) first[i] = pack.at[i];
}
"""
# The hardware's atomic addition of floats flushes subnormal operands and results to zero. Beside an addend of 2^-100 or
# more, a subnormal total would round away and no sum can be subnormal, so only smaller addends need the slow loop.
_ADD_FLOAT = """\
__device__ __forceinline__ float add_float(float* place, float addend) {
  if (!(fabsf(addend) < 0x1p-100f)) return atomicAdd(place, addend);
  unsigned old = *(volatile unsigned*)place;
  while (true) {
    const unsigned expected = old, sum = bits<unsigned>(bits<float>(old) + addend);
    if (sum == expected || (old = atomicCAS((unsigned*)place, expected, sum)) == expected) return bits<float>(old);
  }
}
"""


def _element(access: AccessKey, dtype: DType, index: str) -> str:
    return f"(({_TYPES[dtype]}*)memory_{access})[{index}]"


class CudaDialect:
    def barrier(self, threads: int) -> str:
        return "__syncwarp();" if threads <= 32 else "__syncthreads();"

    def expansion(self, value: Value) -> Value | None:
        return None

    def primitive(self, value: Value, operands: Sequence[str]) -> str:
        op, dtype, name = value.op, value.dtype, _TYPES[value.dtype]
        if op == "constant":
            pattern = bits_of_constant(value)
            if dtype.kind != "f":
                return f"({name}){pattern:#x}ull"
            number = float(dtypes.unsigned_like(dtype).type(pattern).view(dtype))
            is_finite, unsigned = math.isfinite(number), _TYPES[dtypes.unsigned_like(dtype)]
            return f"({name}){number.hex()}" if is_finite else f"bits<{name}>(({unsigned}){pattern:#x}ull)"
        if op == "select":
            return "{} ? {} : {}".format(*operands)
        if op in ("convert", "reinterpret"):
            return f"({name}){operands[0]}" if op == "convert" else f"bits<{name}>({operands[0]})"
        if dtype.kind in "iu" and op in (*_WRAPPING, "negate", "absolute"):
            # Signed overflow is undefined in C.
            first, *rest = [f"({_TYPES[UINT64 if dtype.itemsize == 8 else UINT32]}){x}" for x in operands]
            if op in _WRAPPING:
                return f"({name})({first} {_WRAPPING[op]} {rest[0]})"
            return f"({name})-{first}" if op == "negate" else f"({name})({operands[0]} < 0 ? -{first} : {first})"
        if op in _OPERATORS:
            return f"({name})({operands[0]} {_OPERATORS[op]} {operands[1]})"
        if op == "negate":
            return f"-{operands[0]}"
        if op == "count_ones":
            return f"__popc({operands[0]})"
        function = value.detail if op == "call" else "fabs" if op == "absolute" else op
        return f"{function}{'f' * (dtype is FLOAT32)}({', '.join(operands)})"

    def declaration(self, name: str, dtype: DType, text: str, is_mutable: bool) -> str:
        return f"{'const ' * (not is_mutable)}{_TYPES[dtype]} {name} = {text}"

    def own_table(self, table: LocalArray) -> str:
        return f"{_TYPES[table.dtype]} {table.name}[{table.length}];"

    def word(self, number: int, dtype: DType) -> str:
        whole = f"({_TYPES[dtypes.unsigned_like(dtype)]})words.at[{number}]"
        return f"bits<{_TYPES[dtype]}>({whole})"

    load = staticmethod(_element)

    def store(self, access: AccessKey, dtype: DType, index: str, value: str) -> str:
        return f"{_element(access, dtype, index)} = {value}"

    def add(self, access: AccessKey, dtype: DType, index: str, value: str) -> str:
        native = UINT64 if dtype is INT64 else UINT32 if dtype is INT32 else dtype
        function = "add_float" if dtype is FLOAT32 else "atomicAdd"
        return f"{function}(&{_element(access, native, index)}, ({_TYPES[native]}){value})"

    def get(self, table: LocalArray, index: str) -> str:
        return f"{table.name}[{index}]"

    def put(self, table: LocalArray, index: str, value: str) -> str:
        return f"{table.name}[{index}] = {value}"

    def shuffle(self, dtype: DType, value: str, distance: int) -> str:
        return f"({_TYPES[dtype]})__shfl_xor_sync(0xffffffffu, +{value}, {distance})"


def source(code: KernelText) -> str:
    """The whole CUDA source. The kernel's one argument holds the code's words, and then an address for each access."""
    count = len(code.words)
    lines = [
        f"struct Words {{ unsigned long long at[{count + len(code.uses)}]; }};",
        f'extern "C" __global__ void __launch_bounds__({THREADS}) {ENTRY}(const Words words) {{',
        "  const int thread = threadIdx.x, group = blockIdx.x;",
        *[f"  char* const memory_{key} = (char*)words.at[{n}];" for n, (key, _) in enumerate(code.uses, count)],
        *[f"  __shared__ {_TYPES[table.dtype]} {table.name}[{table.length}];" for table in code.shared],
    ]
    return _PRELUDE + _ADD_FLOAT * ("add_float(" in code.body) + "\n".join([*lines, code.body, "}\n"])
