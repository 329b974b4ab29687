"""Vector loads and stores. None touches a byte outside the span from its first element to its last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenfold._backends.cpu.emit.function import Function, Register, suffix_of, type_of
from tenfold._backends.cpu.lowering import PAGE_GROUP_BYTES, Address
from tenfold._base.dtypes import INT64, DType

_LINE_BYTES = 64
_MASKED_LEAD = 2048  # bytes. AMD's own prefetcher ignores masked loads, which then wait three times as long.
MOST_SHUFFLED_STEP = 4  # beyond this, shuffles compile far more slowly than single loads and run no faster


class Lanes(NamedTuple):
    """The stretch of the vectorised axis that the current iteration covers."""

    axis: int
    first: Register
    width: int
    mask: Register | None = None


def _pointer(
    function: Function, address: Register, step: Register, addressing: Address, dtype: DType, lanes: Lanes | None
) -> str:
    pointer = function.name(f"inttoptr {address} to ptr")
    if addressing.axis is None:
        return pointer
    assert lanes is not None
    if addressing.step is None:
        return _advance(function, pointer, function.integer("mul", lanes.first, step))
    return _advance(function, pointer, function.integer("mul", lanes.first, addressing.step * dtype.itemsize))


def _advance(function: Function, pointer: str, distance: Register | int) -> str:
    if isinstance(distance, Register):
        return function.name(f"getelementptr i8, ptr {pointer}, {distance}")
    return function.name(f"getelementptr i8, ptr {pointer}, i64 {distance}") if distance else pointer


def _prefetch(function: Function, pointer: str, addressing: Address, dtype: DType, count: int) -> None:
    if not (addressing.ahead and addressing.step and count > 1):
        return
    nbytes = count * addressing.step * dtype.itemsize
    if addressing.ahead < PAGE_GROUP_BYTES:
        prefetch_lines(function, pointer, addressing.ahead, nbytes)
        return
    # The next four pages are fetched side by side, which has the processor's own prefetcher run four streams.
    lines = 4 if nbytes > 128 else 2 if nbytes > 64 else 1
    for start in range(0, nbytes, 256):
        at = function.let(f"ptrtoint ptr {_advance(function, pointer, addressing.ahead + start)} to i64", INT64)
        line = function.integer("and", function.integer("lshr", at, 2), 4096 - _LINE_BYTES)
        first = function.integer("or", function.integer("and", at, -PAGE_GROUP_BYTES), line)
        if lines < 4:
            first = function.integer(
                "or", first, function.integer("shl", function.integer("and", at, 256 - 64 * lines), 6)
            )
        for page in range(lines):
            prefetch_lines(function, function.name(f"inttoptr {first} to ptr"), 4096 * page, 1)


def prefetch_next(function: Function, address: Register, dtype: DType, lanes: Lanes, extent: Register) -> None:
    """Prefetch the vector after this one, or the last of its row."""
    first = function.integer(
        "smin", function.integer("add", lanes.first, lanes.width), function.integer("sub", extent, lanes.width)
    )
    pointer = _advance(
        function, function.name(f"inttoptr {address} to ptr"), function.integer("mul", first, dtype.itemsize)
    )
    prefetch_lines(function, pointer, _LINE_BYTES - 1, lanes.width * dtype.itemsize)


def prefetch_lines(function: Function, pointer: str, start: int, nbytes: int) -> None:
    """Prefetch the lines of some bytes. This never faults, so it may reach past the buffer."""
    function.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    for line in range(start, start + nbytes, _LINE_BYTES):
        function.do(f"call void @llvm.prefetch.p0(ptr {_advance(function, pointer, line)}, i32 0, i32 3, i32 1)")


def _lane_pointers(
    function: Function, pointer: str, step: Register, addressing: Address, dtype: DType, lanes: Lanes
) -> list[str]:
    """A pointer for each lane. Those of idle lanes are to the stack."""
    pointers = [pointer]
    for _ in range(lanes.width - 1):
        pointers.append(
            _advance(function, pointers[-1], step if addressing.step is None else addressing.step * dtype.itemsize)
        )
    if lanes.mask is None:
        return pointers
    idle = function.pointer(_idle_address(function, addressing, dtype))
    are_active = [function.shuffle(lanes.mask, None, [lane]) for lane in range(lanes.width)]
    return [function.name(f"select {x}, ptr {own}, {idle}") for x, own in zip(are_active, pointers, strict=True)]


def _idle_address(function: Function, addressing: Address, dtype: DType) -> Register:
    first, last = addressing.shifts[0] * dtype.itemsize, addressing.shifts[-1] * dtype.itemsize
    return function.integer("sub", function.stack(last - first + dtype.itemsize), first)


def load(
    function: Function, address: Register, step: Register, addressing: Address, dtype: DType, lanes: Lanes | None
) -> Register:
    """Load the current lanes' elements, with the instructions that suit their step."""
    size = dtype.itemsize
    if is_by_lane(addressing, lanes):
        return load_records(function, address, step, addressing, dtype, lanes)[0]
    if addressing.indexed:
        return function.load(function.integer("add", address, addressing.shifts[0] * size), dtype)
    pointer = _advance(
        function, _pointer(function, address, step, addressing, dtype, lanes), addressing.shifts[0] * size
    )
    count = 1 if lanes is None or addressing.axis is None else lanes.width
    _prefetch(function, pointer, addressing, dtype, count)

    def run(start: int, length: int) -> Register:
        return _run(function, _advance(function, pointer, start * size), dtype, length)

    if count > 1 and lanes is not None and lanes.mask:
        if not addressing.ahead:
            prefetch_lines(function, pointer, _MASKED_LEAD, count * size)
        vector, name = type_of(dtype, count), f"llvm.masked.load.{suffix_of(dtype, count)}.p0"
        function.declarations.add(f"declare {vector} @{name}(ptr, i32, {lanes.mask.type}, {vector})")
        arguments = f"ptr {pointer}, i32 {size}, {lanes.mask}, {vector} zeroinitializer"
        return function.let(f"call {vector} @{name}({arguments})", dtype, count)
    if count == 1 or addressing.step == 1:
        return run(0, count)
    if addressing.step == -1:
        return function.shuffle(run(1 - count, count), None, range(count - 1, -1, -1))
    # The second half is moved back to end on the last element.
    assert addressing.step is not None
    half, back = count // 2 * addressing.step, addressing.step - 1
    picks = [lane * addressing.step + (back if 2 * lane >= count else 0) for lane in range(count)]
    return function.shuffle(run(0, half), run(half - back, half), picks)


def is_by_lane(addressing: Address, lanes: Lanes | None) -> bool:
    """Whether each lane loads for itself. Gather instructions are no faster, and they overlap less with other work."""
    if lanes is None or lanes.width == 1 or addressing.axis is None:
        return False
    whole_steps = (1,) if lanes.mask else (-1, *range(1, MOST_SHUFFLED_STEP + 1))
    return addressing.indexed or addressing.step not in whole_steps


def load_records(
    function: Function, address: Register, step: Register, addressing: Address, dtype: DType, lanes: Lanes | None
) -> list[Register]:
    """A vector for each of the addressing's shifts, which are consecutive. A lane's elements are loaded together."""
    assert lanes is not None
    size, count, fields = dtype.itemsize, lanes.width, len(addressing.shifts)
    first = addressing.shifts[0] * size
    if addressing.indexed:
        address = function.widen(address, count)
        if lanes.mask:
            idle = _idle_address(function, addressing, dtype)
            address = function.let(f"select {lanes.mask}, {address}, {function.widen(idle, count)}", INT64, count)
        pointers = [function.name(f"inttoptr {function.shuffle(address, None, [at])} to ptr") for at in range(count)]
    else:
        pointer = _pointer(function, address, step, addressing, dtype, lanes)
        if addressing.step == fields and not is_by_lane(addressing, lanes):
            _prefetch(function, pointer, addressing, dtype, count)
            whole = _run(function, _advance(function, pointer, first), dtype, fields * count)
            return [function.shuffle(whole, None, range(field, fields * count, fields)) for field in range(fields)]
        pointers = _lane_pointers(function, pointer, step, addressing, dtype, lanes)
    vectors: list[Register] = []
    while left := fields - len(vectors):
        width, start = min(1 << left.bit_length() - 1, count), first + len(vectors) * size
        records = [_run(function, _advance(function, each, start), dtype, width) for each in pointers]
        each = count // width
        vectors += _separated(function, [_joined(function, records[at : at + each]) for at in range(0, count, each)])
    return vectors


def _run(function: Function, pointer: str, dtype: DType, count: int) -> Register:
    return function.let(f"load {type_of(dtype, count)}, ptr {pointer}, align {dtype.itemsize}", dtype, count)


def _joined(function: Function, pieces: list[Register]) -> Register:
    """One vector of the pieces, whose number is a power of two."""
    if pieces[0].lanes == 1:
        result = Register("poison", pieces[0].dtype, len(pieces))
        for lane, piece in enumerate(pieces):
            result = function.let(f"insertelement {result}, {piece}, i32 {lane}", piece.dtype, len(pieces))
        return result
    while len(pieces) > 1:
        pieces = [function.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def _separated(function: Function, vectors: list[Register]) -> list[Register]:
    """A vector for each field, from as many vectors of whole records. Each round parts even elements from odd ones."""
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [function.shuffle(a, b, range(odd, 2 * a.lanes, 2)) for odd in (0, 1) for a, b in pairs]
    return vectors


def store(
    function: Function,
    address: Register,
    step: Register,
    addressing: Address,
    parts: Sequence[Register],
    lanes: Lanes | None,
) -> None:
    """Store the current lanes' elements. There is a register in `parts` for each shift of the addressing."""
    dtype = parts[0].dtype
    size = dtype.itemsize
    pointer = _pointer(function, address, step, addressing, dtype, lanes)
    count = 1 if lanes is None or addressing.axis is None else lanes.width

    def put(register: Register, shift: int, base: str = pointer) -> None:
        function.do(f"store {register}, ptr {_advance(function, base, shift * size)}, align {size}")

    parts = [function.widen(part, count) for part in parts]
    _prefetch(function, pointer, addressing, dtype, count)
    first = addressing.shifts[0]
    fills = addressing.step == len(parts) and addressing.shifts[-1] - first == len(parts) - 1
    mask = lanes.mask if lanes and count > 1 else None
    if count > 1 and fills and not mask and 1 < len(parts) <= 2 * MOST_SHUFFLED_STEP:
        put(_interleave(function, parts), first)
        return
    if lanes and count > 1 and addressing.step != 1 and (mask or addressing.step != -1):
        for lane, at in enumerate(_lane_pointers(function, pointer, step, addressing, dtype, lanes)):
            for part, shift in zip(parts, addressing.shifts, strict=True):
                put(function.shuffle(part, None, [lane]), shift, at)
        return
    for part, shift in zip(parts, addressing.shifts, strict=True):
        if mask:
            name = f"llvm.masked.store.{suffix_of(dtype, count)}.p0"
            function.declarations.add(f"declare void @{name}({part.type}, ptr, i32, {mask.type})")
            function.do(
                f"call void @{name}({part}, ptr {_advance(function, pointer, shift * size)}, i32 {size}, {mask})"
            )
        elif count == 1 or addressing.step == 1:
            put(part, shift)
        else:
            put(function.shuffle(part, None, range(count - 1, -1, -1)), shift + 1 - count)


def store_or_bypass(
    function: Function, address: Register, addressing: Address, part: Register, lanes: Lanes, refusal: Register
) -> None:
    """A contiguous store that skips the caches if it is of whole lines, unless `refusal` is 1."""
    at = function.integer("add", address, function.integer("mul", lanes.first, part.dtype.itemsize))
    part = function.widen(part, lanes.width)

    def bypass() -> list[Register]:
        function.do(f"store {part}, {function.pointer(at)}, align {_LINE_BYTES}, !nontemporal !{{i32 1}}")
        return []

    def keep() -> list[Register]:
        store(function, address, refusal, addressing, [part], lanes)
        return []

    misfit = function.integer("and", function.integer("or", at, refusal), _LINE_BYTES - 1)
    if lanes.mask:
        misfit = function.integer(
            "or", misfit, function.integer("xor", function.lane_bits(lanes.mask), (1 << lanes.width) - 1)
        )
    function.branch(function.integer("eq", misfit, 0), bypass, keep)


def _interleave(function: Function, parts: Sequence[Register]) -> Register:
    count = parts[0].lanes
    padding = [Register("poison", parts[0].dtype, count)] * ((1 << (len(parts) - 1).bit_length()) - len(parts))
    picks = [part * count + lane for lane in range(count) for part in range(len(parts))]
    return function.shuffle(_joined(function, [*parts, *padding]), None, picks)
