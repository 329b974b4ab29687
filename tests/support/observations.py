"""Describing values by copies, so that two runs can be compared after both have ended."""

import io
import random
import zlib

import numpy as np


class Bits:
    """A copy of an array's elements, equal to another if the bits are, except that all NaNs are alike."""

    def __init__(self, array):
        self.array = np.array(array)

    def __eq__(self, other):
        ours, theirs = self.array, other.array
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return False
        if ours.tobytes() == theirs.tobytes():
            return True
        if ours.dtype.kind not in "fc":
            return False
        # By value and sign, which also skips the padding of a long double.
        with np.errstate(all="ignore"):
            return all(
                (((x == y) & (np.signbit(x) == np.signbit(y))) | (np.isnan(x) & np.isnan(y))).all()
                for x, y in [(ours.real, theirs.real), (ours.imag, theirs.imag)]
            )

    def __repr__(self):
        return repr(self.array.tolist())


def owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def whole_memory(array):
    memory = owner(array)
    if memory.dtype == np.uint8 and array.itemsize > 1:  # an unaligned input, which starts at the second byte
        return Bits(memory[:1]), Bits(memory[1:].view(array.dtype))
    return Bits(memory.ravel("K"))  # the shape of a result's base is NumPy's own affair


class Observer:
    """Describe values as a flat dictionary, keyed by the path to each."""

    def __init__(self):
        self.seen = {}
        self.paths = {}  # of mutable objects, by id
        self.arrays = []

    def add(self, path, value):
        kind = type(value)
        if isinstance(value, np.generic):
            self.seen[path] = (kind, Bits(value))
        elif value is None or isinstance(value, int | str):
            self.seen[path] = (kind, value)
        elif isinstance(value, float | complex):
            self.seen[path] = (kind, repr(value))
        elif isinstance(value, tuple):
            self.add_items(path, value, enumerate(value))
        elif id(value) in self.paths:
            self.seen[path] = ("the same object as", self.paths[id(value)])
        else:
            self.paths[id(value)] = path
            self.add_mutable(path, value)

    def add_items(self, path, container, items):
        self.seen[path] = (type(container), len(container))
        for key, item in items:
            self.add(f"{path}[{key!r}]", item)

    def add_mutable(self, path, value):
        if isinstance(value, np.ndarray):
            self.add_array(path, value)
        elif isinstance(value, list):
            self.add_items(path, value, enumerate(value))
        elif isinstance(value, dict):
            self.add_items(path, value, value.items())
            self.seen[f"order of {path}"] = repr(list(value))
        elif isinstance(value, np.random.Generator):
            self.seen[path] = ("Generator", value.bit_generator.state)
        elif isinstance(value, io.StringIO):
            self.seen[path] = ("StringIO", value.getvalue())
        elif type(value).__name__ == "Box":
            self.add_items(path, vars(value), vars(value).items())
        elif type(value).__name__ in ("Cell", "Heir", "Slotted"):
            self.seen[path] = type(value).__name__
            self.add(f"{path}.value", value.value)
        else:
            self.seen[path] = ("an object of", type(value))

    def add_array(self, path, array):
        flags = array.flags
        layout = "C" * flags.c_contiguous + "F" * flags.f_contiguous + " read-only" * (not flags.writeable)
        contents = repr(array.tolist()) if array.dtype.hasobject else Bits(array)
        self.seen[path] = (type(array), array.dtype.str, array.dtype.char, array.shape, layout, contents)
        shared = [other_path for other_path, other in self.arrays if np.shares_memory(array, other)]
        if shared:
            self.seen[f"what shares memory with {path}"] = shared
        self.arrays.append((path, array))


def random_states():
    _, key, *rest = np.random.get_state()
    return {"state of np.random": (zlib.crc32(key), *rest), "state of random": hash(random.getstate()[1:])}


def same(ours, theirs):
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return type(ours) is type(theirs) and ours == theirs


def brief(value):
    try:
        return repr(value)[:2000]
    except ValueError:
        return "an integer too long to print"
