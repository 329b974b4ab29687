"""WGSL. Integers narrower than 32 bits are carried extended, and all memory is 32-bit words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenfold._backends.gpu.jobs import REPORTS, THREADS, AccessKey
from tenfold._backends.gpu.webgpu.prelude import Floats, prelude
from tenfold._backends.gpu.writer import ATOMIC, WRITE, KernelText, LocalArray
from tenfold._base.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT32, DType
from tenfold._base.errors import DeviceError
from tenfold._kernels.maths import library
from tenfold._kernels.values import IN_A_POLYNOMIAL, IN_A_SUM, Value, bits_of_constant

ENTRY = "run"
HEADER_WORDS = 3  # of 64 bits: two zeros; the count of groups and the number 2; where the reports start

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}


def _is_long(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _narrowed(text: str, dtype: DType) -> str:
    return text if dtype.itemsize == 4 else f"extractBits({text}, 0u, {8 * dtype.itemsize}u)"


class WgslDialect(NamedTuple):
    floats: tuple[Floats, ...]  # for float32, and then for float64 if the device has it

    def barrier(self, threads: int) -> str:
        return "workgroupBarrier();"

    def type(self, dtype: DType) -> str:
        if dtype is FLOAT64 and len(self.floats) == 1:
            raise DeviceError(
                "this operation works in float64, which the device lacks. Complex powers and conversions from wide "
                'integers to bfloat16 do so. Convert through float32, or compute it after to_device("cpu").'
            )
        if dtype is BOOL or _is_long(dtype):
            return "bool" if dtype is BOOL else "Long"
        return "f64" if dtype is FLOAT64 else f"{dtype.kind}32"

    def from_bits(self, text: str, dtype: DType) -> str:
        """From a u32, or for a dtype of 8 bytes a Long."""
        if dtype.kind == "f":
            return f"{self.type(dtype)}_from_bits({text})"
        return text if _is_long(dtype) else _narrowed(f"bitcast<{self.type(dtype)}>({text})", dtype)

    def bits(self, text: str, dtype: DType) -> str:
        return (
            f"{self.type(dtype)}_bits({text})"
            if dtype.kind == "f"
            else f"bitcast<u32>({text})"
            if dtype.kind == "i" and not _is_long(dtype)
            else text
        )

    def expansion(self, value: Value) -> Value | None:
        return library.FUNCTIONS[value.detail](*value.operands) if value.op == "call" else None

    def primitive(self, value: Value, operands: Sequence[str]) -> str:
        op, dtype = value.op, value.dtype
        if op == "constant":
            return self._constant(bits_of_constant(value), dtype)
        source, listed = value.operands[-1].dtype, ", ".join(operands)
        if op == "select":
            return f"select({operands[2]}, {operands[1]}, {operands[0]})"
        if op == "reinterpret":
            return self.from_bits(self.bits(listed, source), dtype)
        if op == "convert":
            return self._convert(listed, source, dtype)
        if op == "table":
            return f"array({', '.join([f'{word}u' for word in value.detail])})[{listed}]"
        if op == "shifted_remainder":
            return f"{op}({listed})"
        if source.kind == "f":
            name = self.type(source)
            if op == "fma" and value.detail == IN_A_SUM and not self.floats[dtype is FLOAT64].flushes:
                return f"fma({listed})"
            # A polynomial's coefficients dwarf any subnormal number.
            return f"{name}_{'native_fma' if value.detail == IN_A_POLYNOMIAL else op}({listed})"
        return self._long(op, source, operands) if _is_long(source) else self._integer(op, source, operands)

    def _constant(self, pattern: int, dtype: DType) -> str:
        if dtype is BOOL:
            return "true" if pattern else "false"
        if dtype.kind == "f" and pattern in (0, 1 << 8 * dtype.itemsize - 1):
            # NVIDIA's driver takes the two zeros for the same constant. Either hidden zero alone would cancel the one
            # that operands pass through.
            sign = f"(zeros.x & zeros.y) ^ {0x80000000 * bool(pattern)}u"
            return self.from_bits(f"Long(0u, {sign})" if dtype is FLOAT64 else sign, dtype)
        if dtype.itemsize == 8:
            return self.from_bits(f"Long({pattern & 0xFFFFFFFF}u, {pattern >> 32}u)", dtype)
        if dtype.kind == "i":
            return f"i32({pattern - (pattern >> 8 * dtype.itemsize - 1 << 8 * dtype.itemsize)})"
        return f"{pattern}u" if dtype.kind == "u" else self.from_bits(f"{pattern}u", dtype)

    def _integer(self, op: str, dtype: DType, operands: Sequence[str]) -> str:
        first, second = operands[0], operands[-1]
        if dtype is BOOL:
            if op in ("and", "or"):
                return f"{first} {_OPERATORS[op]} {second}"
            return f"u32({first}) {_COMPARISONS.get(op, '!=')} u32({second})"
        if op in _COMPARISONS:
            return f"({first} {_COMPARISONS[op]} {second})"
        if op.startswith("shift"):
            return _narrowed(f"{first} {'<<' if op == 'shift_left' else '>>'} u32({second})", dtype)
        if op == "count_ones":
            return f"countOneBits({first})"
        if op in _OPERATORS:
            return _narrowed(f"{first} {_OPERATORS[op]} {second}", dtype)
        return _narrowed(f"abs({first})" if op == "absolute" else f"{self.type(dtype)}(0) - {first}", dtype)

    def _long(self, op: str, dtype: DType, operands: Sequence[str]) -> str:
        first, second = operands[0], operands[-1]
        if op in ("and", "or", "xor"):
            return f"{first} {_OPERATORS[op]} {second}"
        if op in ("equal", "not_equal"):
            return f"{'all' if op == 'equal' else 'any'}({first} {_COMPARISONS[op]} {second})"
        family = "signed" if dtype is INT64 and op in ("less", "less_equal", "divide", "shift_right") else "long"
        return f"!{family}_less({second}, {first})" if op == "less_equal" else f"{family}_{op}({', '.join(operands)})"

    def _convert(self, text: str, source: DType, target: DType) -> str:
        if source is BOOL:
            text, source = f"u32({text})", UINT32
        name = self.type(target)
        if source.kind == "f":
            if _is_long(target):
                return f"{self.type(source)}_to_long({text})"
            if target.kind == "f":
                return f"{name}_from_{self.type(source)}({text})"
            return _narrowed(f"{name}({self.type(source)}_left({text}))", target)
        if target.kind == "f":
            return (
                f"{name}_from_{'signed' if source is INT64 else 'long'}({text})"
                if _is_long(source)
                else f"{name}({text})"
            )
        if _is_long(source):
            return text if _is_long(target) else self.from_bits(f"{text}.x", target)
        if _is_long(target):
            return f"Long(bitcast<u32>({text}), {f'bitcast<u32>({text} >> 31u)' if source.kind == 'i' else '0u'})"
        return self.from_bits(self.bits(text, source), target)

    def declaration(self, name: str, dtype: DType, text: str, is_mutable: bool) -> str:
        return f"{'var' if is_mutable else 'let'} {name}: {self.type(dtype)} = {text}"

    def table_type(self, table: LocalArray) -> str:
        """A bool has no fixed layout in memory, so tables hold integers instead."""
        element = "atomic<u32>" if table.is_atomic else self.type(UINT32 if table.dtype is BOOL else table.dtype)
        return f"array<{element}, {table.length}>"

    def own_table(self, table: LocalArray) -> str:
        return f"var {table.name}: {self.table_type(table)};"

    def word(self, number: int, dtype: DType) -> str:
        row, half = divmod(number + HEADER_WORDS, 2)
        return self.from_bits(f"words[{row}].{('xy', 'zw')[half][: 1 + (dtype.itemsize == 8)]}", dtype)

    def load(self, access: AccessKey, dtype: DType, index: str) -> str:
        at, size = f"u32({index})", dtype.itemsize
        if size == 8:
            return self.from_bits(f"Long(read_{access}(2u * {at}), read_{access}(2u * {at} + 1u))", dtype)
        if size == 4:
            return self.from_bits(f"read_{access}({at})", dtype)
        return self.from_bits(f"read_{access}({at} / {4 // size}u) >> ({at} % {4 // size}u * {8 * size}u)", dtype)

    def store(self, access: AccessKey, dtype: DType, index: str, value: str) -> str:
        at, bits, size = f"u32({index})", self.bits(value, dtype), dtype.itemsize
        if size == 8:
            return f"write_{access}(2u * {at}, {bits}.x); write_{access}(2u * {at} + 1u, {bits}.y)"
        if size == 4:
            return f"write_{access}({at}, {bits})"
        return f"insert_{access}({at} / {4 // size}u, {bits}, {at} % {4 // size}u * {8 * size}u, {8 * size}u)"

    def add(self, access: AccessKey, dtype: DType, index: str, value: str) -> str:
        if dtype is FLOAT32 or _is_long(dtype):
            return f"add_{self.type(dtype)}_{access}(u32({index}), {value})"
        return self.from_bits(f"add_{access}(u32({index}), {self.bits(value, dtype)})", dtype)

    def get(self, table: LocalArray, index: str) -> str:
        if table.dtype is BOOL:
            return f"{table.name}[{index}] != 0u"
        return f"atomicLoad(&{table.name}[{index}])" if table.is_atomic else f"{table.name}[{index}]"

    def put(self, table: LocalArray, index: str, value: str) -> str:
        if table.dtype is BOOL:
            return f"{table.name}[{index}] = u32({value})"
        return (
            f"atomicStore(&{table.name}[{index}], {value})" if table.is_atomic else f"{table.name}[{index}] = {value}"
        )

    def shuffle(self, dtype: DType, value: str, distance: int) -> str:
        if dtype is BOOL:
            return f"subgroupShuffleXor(u32({value}), {distance}u) != 0u"
        return self.from_bits(f"subgroupShuffleXor({self.bits(value, dtype)}, {distance}u)", dtype)


class Bank(NamedTuple):
    """Memory that some accesses see as one array of words, through a binding for each page of it."""

    accesses: tuple[AccessKey, ...]
    use: int
    pages: int


# Each is a function of a word's index: its other parameters, its result, and its work on one binding's element.
_PLAIN = {"read": ("", " -> u32", "return @;"), "write": (", x: u32", "", "@ = x;")}
_ATOMIC = {
    "read": ("", " -> u32", "return atomicLoad(&@);"),
    "write": (", x: u32", "", "atomicStore(&@, x);"),
    "add": (", x: u32", " -> u32", "return atomicAdd(&@, x);"),
    "flip": (", x: u32", "", "atomicXor(&@, x);"),
    "swap": (", old: u32, x: u32", " -> bool", "return atomicCompareExchangeWeak(&@, old, x).exchanged;"),
}
# No other thread changes the bits that are inserted. Sums carry into the high half as they happen.
_COMPOSITES = {
    "insert_@(": """fn insert_@(i: u32, x: u32, first: u32, count: u32) {
  let old = read_@(i); flip_@(i, old ^ insertBits(old, x, first, count)); }""",
    "add_Long_@(": """fn add_Long_@(i: u32, x: Long) -> Long {
  let low = add_@(2u * i, x.x); return Long(low, add_@(2u * i + 1u, x.y + u32(low + x.x < low))); }""",
    "add_f32_@(": """fn add_f32_@(i: u32, x: f32) -> f32 {
  loop { let old = read_@(i); if (swap_@(i, old, f32_bits(f32_add(f32_from_bits(old), x)))) { break; } }
  return x; }""",
}
# Mesa 22 leaves every loop after its first turn once a thread has taken 65,535 turns in all. So a kernel ends with a
# loop of two turns, and reports if that was cut short.
_WITNESS = "  var turns = 0u; while (turns < words[0].w) { turns += 1u; }"
_WITNESS += f" if (turns != 2u) {{ write_{REPORTS}(words[1].x, 1u); }}"


def _accessors(bank: Bank, access: AccessKey, first: int, page_bits: int, body: str) -> list[str]:
    composites = [text for call, text in _COMPOSITES.items() if call.replace("@", str(access)) in body]
    lines = [text.replace("@", str(access)) for text in composites]
    for name, (parameters, result, work) in (_ATOMIC if bank.use & ATOMIC else _PLAIN).items():
        if f"{name}_{access}(" not in "".join([body, *lines]):
            continue
        within = f"i & {(1 << page_bits) - 1}u" if bank.pages > 1 else "i"
        *others, last = [work.replace("@", f"page{first + page}[{within}]") for page in range(bank.pages)]
        cases = "".join([f"if (i >> {page_bits}u == {page}u) {{ {text} }} else " for page, text in enumerate(others)])
        lines.append(f"fn {name}_{access}(i: u32{parameters}){result} {{ {cases}{{ {last} }} }}")
    return lines


def source(dialect: WgslDialect, code: KernelText, banks: Sequence[Bank], page_bits: int, witnesses: bool) -> str:
    """The whole WGSL module. Binding 0 is the arguments, and the pages follow in order.

    `page_bits` is the logarithm of a page's words. With `witnesses`, the kernel ends with `_WITNESS`.
    """
    body, first = "\n".join([code.body, _WITNESS * witnesses]), 1
    rows = (len(code.words) + HEADER_WORDS + 1) // 2
    lines = [f"@group(0) @binding(0) var<uniform> words: array<vec4<u32>, {rows}>;"]
    for bank in banks:
        mode, element = "read_write" if bank.use & WRITE else "read", "atomic<u32>" if bank.use & ATOMIC else "u32"
        for page in range(first, first + bank.pages):
            lines.append(f"@group(0) @binding({page}) var<storage, {mode}> page{page}: array<{element}>;")
        lines += [line for access in bank.accesses for line in _accessors(bank, access, first, page_bits, body)]
        first += bank.pages
    lines += [f"var<workgroup> {table.name}: {dialect.table_type(table)};" for table in code.shared]
    lines += [
        f"@compute @workgroup_size({THREADS})",
        f"fn {ENTRY}(@builtin(local_invocation_index) own: u32, @builtin(workgroup_id) place: vec3<u32>,",
        "       @builtin(num_workgroups) grid: vec3<u32>) {",
        "  let thread = i32(own);",
        # The zeros must seem to vary by thread: Mesa 22 takes exponential time over a formula of arguments alone.
        "  zeros = words[0].xy & vec2(own);",
        "  let group = i32(place.y * grid.x + place.x);",
        "  if (u32(group) >= words[0].z) { return; }",
    ]
    return prelude(dialect.floats[: 1 + ("f64" in body)]) + "\n".join([*lines, body, "}\n"])
