"""The beginning and the end of a native function."""

from __future__ import annotations

from collections.abc import Callable

from tenfold._compiler.emit.core import tags, variables
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import Compound, Value
from tenfold._compiler.native import layout

FUEL = 200_000  # the work between two looks at the clock, about a tenth of a millisecond
END = "end"


def pause_if_due(e: Emitter) -> None:
    """If the fuel has run out, call the run-time library's `pause`, which lets signals and other threads in."""
    f = e.f
    with f.when(f.test("slt", f.get(e.fuel), 0), is_rare=True):
        f.set(e.fuel, FUEL)
        e.check(f.test("ne", e.call("pause", e.run), 0), "", is_demotable=False)


def give_result(e: Emitter, address: str, value: Value) -> None:
    """Return a stable value through a slot that will own it."""

    def write_items(compound: Compound) -> str:
        first = e.slot_count
        for item, number in [(item, e.new_slot()) for item in compound.items]:
            variables.write(e, e.slots, layout.SLOT_BYTES * number, item, write_items)
        return e.slot(first)

    e.check_risks()
    variables.retain(e, value)
    variables.write(e, address, 0, value, write_items)
    e.f.set(e.exit_number, 0)
    e.f.jump(END)


def close(e: Emitter, head: list[str], result: Callable[[str], str], before: Callable[[str], None]) -> None:
    """Write the function's exits and its end, and put `head` at its start.

    `before` writes code that runs while the slots are still full. `result` runs once they are cleared, and gives the
    word to return. Each is given the condition that the function returned, rather than exited.
    """
    if e.knowledge.has_grown:  # this pass will be thrown away
        return
    f, tables = e.f, tags.move_to_table(e)
    for label, own in e.exit_labels.values():
        f.start(label)
        f.set(e.exit_number, own)
        f.jump(END)
    f.start(END)
    number = f.get(e.exit_number)
    has_returned = f.test("eq", number, 0)
    before(has_returned)
    if not e.is_isolated:
        with f.when(f.negate(has_returned), is_rare=True):
            e.call("unwind", e.run, number, e.slots, e.slot_count, tables)
    if e.may_own:
        e.call("clear", e.run, e.slots, e.slot_count)
    f.end(f"ret i64 {result(has_returned)}")
    words = layout.SLOT_WORDS * max(1, e.slot_count)
    f.module.declarations["llvm.memset"] = "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
    f.prologue += [
        f"%slots.p = alloca i64, i64 {words}, align 16",
        "%slots = ptrtoint ptr %slots.p to i64",
        f"call void @llvm.memset.p0.i64(ptr %slots.p, i8 0, i64 {8 * words}, i1 false)",
        f"store i64 {FUEL}, ptr {e.fuel}",
    ]
    f.lines[:0] = [*head, *e.entry]
