"""Drawing an expression of a given type, by filling in the holes of a template."""

import re
from dataclasses import dataclass, field

from tests.fuzzers.loops.generator.expression_templates import EXPRESSIONS
from tests.fuzzers.loops.generator.fragments import as_tuple
from tests.fuzzers.loops.generator.variables import UNIT, Axis, VariableWriter

HOLE = re.compile(r"\{([^{} ][^{}]*)\}")
VALUE = re.compile(r"([!=&]?)([bifcmkKrnp])(?::([^/]+))?(/\d)?")


def index_rules(groups):
    """Map each kind and rank to its templates by group, each split into text and holes."""
    rules = {(kind, rank): {} for kind in "bifc" for rank in range(4)}
    for group, table in groups.items():
        for row in table.strip().splitlines():
            kinds, ranks, template = row.split(None, 2)
            for kind in kinds:
                for rank in {"*": "0123", "+": "123"}.get(ranks, ranks):
                    rules[kind, int(rank)].setdefault(group, []).append(HOLE.split(template))
    return rules


EXPRESSION_RULES = index_rules(EXPRESSIONS)


@dataclass
class Row:
    """What the holes of one template share."""

    kind: str
    shape: tuple
    depth: int
    axes: dict = field(default_factory=dict)
    repeated: dict = field(default_factory=dict)


class ExpressionWriter(VariableWriter):
    def expression(self, kind, shape=(), depth=2):
        if depth <= 0 or kind not in "bifc" or UNIT in shape or (kind != "b" and self.chance(0.5 / depth**2)):
            return self.leaf(kind, shape)
        text = self.apply(EXPRESSION_RULES, Row(kind, shape, depth - 1)) or self.leaf(kind, shape)
        if text[0] == "(" and self.chance(0.03):  # errors and warnings then have a line other than the statement's
            return "(\n" + " " * 24 + text[1:]
        return text

    def apply(self, rules, row, groups=None):
        templates = rules[row.kind, len(row.shape)]
        groups = [group for group in groups or self.groups if group in templates]
        return self.fill(self.pick(templates[self.pick(groups)]), row) if groups else None

    def fill(self, pieces, row):
        pieces = list(pieces)
        pieces[1::2] = [self.fill_hole(hole, row) for hole in pieces[1::2]]
        return "".join(pieces)

    def text(self, template, kind="f", shape=(), depth=1):
        return self.fill(HOLE.split(template), Row(kind, shape, depth))

    def fill_hole(self, hole, row):
        if "|" in hole:
            return self.pick(hole.split("|"))
        if hole == "#*":
            lengths = [self.length(axis) for axis in row.shape]
            return lengths[0] if len(lengths) == 1 else as_tuple(lengths)
        if hole[0] == "#":
            return self.length(self.row_axis(hole[1], row))
        if hole[0] == "@":
            index = self.index(self.row_axis(hole[1], row).base)
            return f"({index})" if " " in index else index
        if hole[0] == "%":
            return f"np.{self.dtype(self.row_kind(hole[1], row))}"
        if not (match := VALUE.fullmatch(hole)):
            return getattr(self, f"write_{hole}")(row)
        if match[4] and hole in row.repeated:
            return row.repeated[hole]
        row.repeated[hole] = text = self.value(*match.group(1, 2, 3), row)
        return text

    def value(self, use, letter, axes, row):
        kind = self.row_kind(letter, row)
        if axes in ("*", "~"):
            shape = row.shape if axes == "*" or not row.shape else self.broadcastable(row.shape)
        else:
            shape = tuple(self.row_axis(axis, row) for axis in axes or "")
        if use == "=":
            return self.place(kind, shape)
        if use == "&":
            text = self.part(kind, shape)
            return text if text[-1] == "]" else text + self.pick(["[:]", "[...]"])
        if not shape and (letter in "rn" or (letter == "K" and row.kind in "fc")) and self.uses("retyping", 0.4):
            return self.leaf("m")
        return self.expression(kind, shape, 0 if use == "!" else row.depth)

    def row_kind(self, letter, row):
        match letter:
            case "k":
                return row.kind
            case "K":
                return self.narrower(row.kind)
            case "r":
                return self.pick([kind for kind in self.kinds if kind in "if"])
            case "n":
                return self.pick(self.kinds.replace("b", ""))
            case "p":
                return "@" + self.row_axis("D", row).base
        return letter

    def row_axis(self, letter, row):
        if letter in "xyz":
            return row.shape["xyz".index(letter)]
        if letter.isdigit():
            return Axis(letter)
        if letter not in row.axes:
            loops = [base for base in self.function.loops if base]
            row.axes[letter] = Axis(self.pick(loops or self.bases)) if letter == "D" else self.axis()
        return row.axes[letter]

    def write_literal(self, row):
        return self.literal(row.kind)

    def write_nonzero(self, row):
        return self.leaf("f") if self.chance(0.4) else self.pick(["2", "3", "0.5", "7.0", "(-4)"])

    def write_divisor(self, row):
        return self.write_nonzero(row) if row.kind == "f" else self.pick(["2", "3", "7", "10", "(-3)", "(-1)"])

    def write_product(self, row):
        product = self.text(self.pick(["{i} * {i}", "{i} * {i}", "{i} ** {2|3}"]), depth=row.depth)
        if self.function is self.entry and not self.function.loops:
            return f"({product})"
        return self.text(self.pick(["(@ % 101)", "(int(@) % {1000003|(2 ** 61 - 1)|2 ** 64})"])).replace("@", product)

    def write_rng(self, row):
        return self.find("rng").name

    def write_cell(self, row):
        return self.text("cells[({@D}) % 4]")

    def write_sink(self, row):
        return self.find("sink").name

    def write_list(self, row):
        return self.find("list", row.kind, (self.row_axis("D", row),)).name

    def write_tuple(self, row):
        return self.find("tuple", row.kind, (self.row_axis("D", row),)).name

    def write_result(self, row):
        return self.bind("r", "result")

    def make_array(self, items, kind):
        # Without a dtype, long integers would make an array of objects, whose products grow without bound.
        return f"np.array({items}, np.{self.dtype(kind)})" if kind == "i" or self.chance(0.2) else f"np.array({items})"

    def write_display(self, row):
        if any(axis.cut or not axis.base.isdigit() for axis in row.shape) or len(row.shape) > 2:
            return self.text("{k:*}.copy()", row.kind, row.shape, row.depth)

        def items(axes):
            if not axes:
                return self.expression(row.kind, (), min(row.depth, 2 - len(row.shape)))
            return f"[{', '.join(items(axes[1:]) for _ in range(int(axes[0].base)))}]"

        return self.make_array(items(row.shape), row.kind)

    def comprehend(self, axis, kind, shape, depth, condition=False):
        function = self.function
        length, mark = self.length(axis), len(function.scope)
        name = self.bind("j", "index", base="" if axis.cut else axis.base)
        self.enter_loop(axis.base)
        text = f"{self.expression(kind, shape, depth)} for {name} in range({length})"
        if condition:
            text += f" if {self.expression('b', (), 1)}"
        function.loops.pop()
        del function.scope[mark:]
        return text

    def write_terms(self, row):
        return self.comprehend(self.axis(), row.kind, (), row.depth, condition=self.chance(0.25))

    def write_comprehension(self, row):
        return self.make_array(f"[{self.comprehend(row.shape[0], row.kind, row.shape[1:], row.depth)}]", row.kind)
