"""Fixed pieces of source that programs include, and functions that lay source out."""

# Comments that mark statements which the shrinker must respect.
COUNTS = "  # counts"  # without it, the loop might not end
FILLS = "  # fills"  # without it, the array made on the line before would hold arbitrary bits

HEADER = """import cmath, copy, io, math, random
import numpy as np
from tests.fuzzers.loops.inputs import sample
"""
BOX = """class Box:
    gain = 1.5
    def scaled(self, x):
        return x * self.gain
    @property
    def double(self):
        return 2 * self.gain"""
OBJECTS = """class Cell:
    def __init__(self, value):
        self.value = value
    def scaled(self, by):
        return by * self.value
    def grow(self):
        self.value = 0.5 * self.value + 1
        return self.value
    @property
    def twice(self):
        return self.value + self.value
    def __call__(self, x):
        return x - self.value
    def __add__(self, other):
        return Cell(self.value + other.value)
    def __sub__(self, other):
        return Cell(self.value - other.value) if type(other) is Cell else NotImplemented
    def __mul__(self, other):
        return type(self)(self.value * other.value)
    def __rmul__(self, other):
        return Cell(other * self.value)
    def __neg__(self):
        return Cell(-self.value)
class Heir(Cell):
    def __init__(self, value, offset=1):
        super().__init__(value)
        self.offset = offset
    def scaled(self, by):
        return super().scaled(by) + 1
    def __getitem__(self, at):
        return self.value / (at + 1)
    def __rsub__(self, other):
        return Cell(other.value - 2 * self.value)
class Slotted:
    __slots__ = ('value',)
    __init__, scaled, grow, twice, __call__ = Cell.__init__, Cell.scaled, Cell.grow, Cell.twice, Cell.__call__
def relay(function, *arguments, **keywords):
    return function(*arguments, **keywords)
def options(x, **given):
    return x + given.get('shift', 0)
def shifting(by):
    return lambda x: x + by
cells = [Cell(0.5), Heir(1.5), Slotted(2), Cell(np.float32(3))]
weights = {'p': cells[1], 'q': Cell(0.25)}
steps = [shifting(1), shifting(0.5), np.negative, lambda x: x * x]"""
REBIND = "_rebind = globals().__setitem__"


def indent(lines):
    return ["    " + line for line in lines]


def as_tuple(items):
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
