"""The tags of variable slots, each of which says what kind of value its slot holds.

Only an exit reads the tag of a slot that owns nothing, and most such tags are known at every exit. Those are not stored
as the region runs. Each exit has a table of them, which halves the stores in scalar loops.
"""

from __future__ import annotations

from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.frontend.kinds import tag_of
from tenfold._compiler.native import layout, linking

_MARK = " ; the tag of slot "


def store(e: Emitter, slot: int, tag: int) -> None:
    """Store a slot's tag, and mark the line so that `move_to_table` may drop it. Odd tags own, so they always stay."""
    e.f.store(e.slots, layout.SLOT_BYTES * slot, tag)
    e.f.lines[-1] += f"{_MARK}{slot}"
    e.stored_tags.update([slot] * (tag & 1))


def move_to_table(e: Emitter) -> str:
    """Drop the stores that are not needed, and give the address of the tables.

    The word at an exit's number is the position of its own table: pairs of a slot and its tag, and then -1.
    """
    tags: dict[int, dict[int, int]] = {}
    for number, state in e.exit_kinds.items():
        tags[number] = {}
        for key, kinds in state.items():
            slot, (tag, *others) = e.variables[key].slot if key in e.variables else None, {*map(tag_of, kinds)}
            if slot is not None and (others or tag):
                tags[number][slot] = tag
                e.stored_tags.update([slot] * bool(others))
    words = [0] * len(e.draft.exits)
    for number, own in tags.items():
        words[number] = len(words)
        words += [*[word for pair in own.items() if pair[0] not in e.stored_tags for word in pair], -1]
    e.f.lines = [line for line in e.f.lines if _MARK not in line or int(line.partition(_MARK)[2]) in e.stored_tags]
    e.draft.module.kept.append(table := linking.words(words))
    return e.draft.module.address(linking.address_of(table))
