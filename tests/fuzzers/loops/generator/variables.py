"""Drawing a program's features, its types and variables, and the leaves of its expressions."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.fuzzers.loops.generator.expression_templates import EXPRESSIONS
from tests.fuzzers.loops.generator.fragments import BOX
from tests.fuzzers.loops.generator.statement_templates import STATEMENTS

# The kinds are b(ool), i(nteger), f(loat), c(omplex), and m(ixed) for a variable that changes among the first three.
# An array of valid indices along the axis n has the kind "@n".
DTYPES = {
    "b": ["bool"],
    "i": ["int8", "int16", "int32", "int64", "longlong"] * 3 + ["uint8", "uint16", "uint32", "uint64"],
    "f": ["float16", "float32", "float32", "float64"] * 2 + ["longdouble"],
    "c": ["complex64", "complex128"] * 4 + ["clongdouble"],
}
LITERALS = {
    "b": ["True", "False"],
    "i": ["0", "1", "1", "2", "2", "3", "5", "7", "100", "-1", "-3"],
    "f": ["0.5", "1.0", "2.0", "0.1", "1.5", "3.25", "0.001", "-0.75", "-2.5"],
    "c": ["1j", "0.5j", "(1 + 2j)", "(0.3 - 1.5j)"],
}
EDGES = {
    "b": ["np.True_", "np.False_"],
    "i": [str(x) for bits in (7, 8, 31, 32, 53, 62, 63, 63, 64, 70) for x in (2**bits - 1, 2**bits + 1, -(2**bits))],
    "f": ["0.0", "-0.0", "math.inf", "-np.inf", "np.nan", "1e308", "-1e308", "5e-324", "1e-40", "3e38", "9.3e18"],
    "c": ["0j", "complex(-0.0, -0.0)", "complex(math.inf, 1)", "complex(0, math.nan)", "(1e308 + 1e308j)"],
}

# These groups have no templates. They change the writer's choices.
CHOICES = ["iterators", "handlers", "edges", "layouts", "slices"]
FEATURES = sorted({*EXPRESSIONS, *STATEMENTS, *CHOICES} - {"core", "arrays"})
WITH_ARRAYS = {"slices", "shapes", "broadcasting", "selection", "reductions", "products", "linalg", "gathers"}
WITH_ARRAYS |= {"creation", "aliases", "sequences", "arranging"}

# The ways to slice a whole axis, by the length that is left. Any other cut, such as ":i", is its own slice.
SLICES = {
    "": [":", ":", ":", "::-1"],
    "less 1": ["1:", ":-1", "1:", ":-1", ":0:-1"],
    "less 2": ["1:-1", "2:", ":-2"],
    "half": ["::2", "::-2"],
    "none": [":0", "2:1", "99:"],
}
LENGTHS = {"": "{}", "less 1": "max({} - 1, 0)", "less 2": "max({} - 2, 0)", "half": "({} + 1) // 2", "none": "0"}


class Axis(NamedTuple):
    base: str  # "n", "m" or a number
    cut: str = ""


UNIT = Axis("1")


@dataclass(eq=False)
class Variable:
    name: str
    form: str  # scalar, array, list, tuple, sink (a list that grows), index, size, rng, box or result (never read)
    kind: str = "i"
    shape: tuple = ()
    base: str = ""  # the axis that an index or a size belongs to
    inner: bool = False  # whether an index is sure to have a successor
    home: str = "local"  # or parameter, global, closure, attribute


@dataclass(eq=False)
class Function:
    name: str
    result: tuple = ()  # a helper's kind and shape
    parameters: list = field(default_factory=list)
    lasting: list = field(default_factory=list)  # parameters, and variables bound at the top
    scope: list = field(default_factory=list)  # the other variables that are bound at this point
    preamble: list = field(default_factory=list)
    declarations: set = field(default_factory=set)
    loops: list = field(default_factory=list)  # the axis of each enclosing loop
    may_continue: bool = False
    long_loops: int = 0  # the deepest nest of loops over n
    defaults: int = 0
    recursive: bool = False


class VariableWriter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.meddling = random.Random(f"meddling {seed}")
        count = self.pick([1, 2, 2]) if self.chance(0.5) else self.random.randint(3, 9)
        features = set(self.random.sample(FEATURES, count))
        if self.chance(0.3 if count > 2 else 0.05):
            features |= {self.pick(["helpers", "control", "dtypes", "faults"])}
        if features & WITH_ARRAYS or ("ufuncs" in features and self.chance(0.5)):
            features.add("arrays")
        self.features = features
        self.groups = ["core", *sorted(features - {"faults"})]
        self.kinds = self.pick(["f", "f", "fffi", "ffi", "ffffiib", "iif"])
        self.kinds += "iiii" * ("integers" in features) + "cccc" * ("complex" in features)
        self.bases = self.pick(
            ["n", "n", "n", "nnm", "nm", "nn3", "nm32", "3"] + ["3", "n2", "n32"] * self.uses("creation")
        )
        self.function = self.entry = Function("entry")
        self.helpers = []  # only finished ones, so calls form no cycle
        self.helpers_begun = 0
        self.definitions = []
        self.changes = []  # statements that change a helper or a class between calls
        self.outside = []  # globals, closure variables and attributes
        self.names = 0
        self.budget = self.random.randint(2, 6)
        self.may_fault = "faults" in features or self.chance(0.25)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, options):
        return options[int(self.random.random() * len(options))]

    def uses(self, feature, probability=1.0):
        return feature in self.features and self.chance(probability)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    # Types

    def whole_axis(self):
        return Axis(self.pick(self.bases))

    def axis(self):
        base = self.pick(self.bases)
        if not self.chance(0.6 if "slices" in self.features else 0.15):
            return Axis(base)
        counters = [v.name for v in self.function.scope if v.form == "index" and v.base == base]
        if counters and self.chance(0.6):
            return Axis(base, self.pick([":{}", ":{}", "{}:", "{} + 1:"]).format(self.pick(counters)))
        return Axis(base, self.pick(["less 1"] * 5 + ["less 2", "half"] * 2 + ["none"]))

    def shape(self):
        return tuple(self.axis() for _ in range(self.pick([1, 1, 1, 1, 1, 2, 2, 2, 3])))

    def narrower(self, kind):
        return kind if self.chance(0.65) else self.pick({"b": "b", "i": "i", "f": "fi", "c": "ffi"}[kind])

    def broadcastable(self, shape):
        if self.uses("broadcasting", 0.6):
            return tuple(UNIT if self.chance(0.3) else a for a in shape[self.pick([0, 1]) * (len(shape) > 1) :])
        return self.pick([shape, ()])

    def dtype(self, kind):
        if self.uses("dtypes", 0.8):
            return self.pick(DTYPES[kind])
        if self.chance(0.1):
            return {"b": "bool", "i": "int32", "f": "float32", "c": "complex64"}[kind]
        return {"b": "bool", "i": "int64", "f": "float64", "c": "complex128"}[kind]

    # Variables

    def visible(self):
        function = self.function
        outside = [v for v in self.outside if v.home == "global" or function is self.entry]
        return function.lasting + function.scope + outside

    def declare(self, form, kind="i", shape=(), base=""):
        """Add an input, or a variable that the function binds before its first statement."""
        function = self.function
        prefix = {"scalar": "s", "array": "a", "index": "k", "sink": "out", "list": "items", "tuple": "t"}.get(form)
        variable = Variable(self.name(prefix) if prefix else base or form, form, kind, shape, base, home="parameter")
        if form in ("scalar", "array", "list", "sink") and self.uses("outside", 0.5):
            variable.home = self.pick(["global", "global", "closure", "attribute"])
            if function is not self.entry:
                variable.home = "global"
            elif variable.home == "attribute":
                variable.name = f"{self.write_box(None)}.{variable.name}"
            self.outside.append(variable)
            return variable
        if form in ("scalar", "sink") and self.chance(0.4):
            variable.home = "local"
            function.preamble.append(f"{variable.name} = {self.literal(kind) if form == 'scalar' else []}")
        else:
            function.parameters.append(variable)
        function.lasting.append(variable)
        return variable

    def find(self, form, kind="i", shape=(), base="", reuse=1.0):
        wanted = (form, kind, shape, base)
        found = [v for v in self.visible() if (v.form, v.kind, v.shape, v.base) == wanted]
        return self.pick(found) if found and self.chance(reuse) else self.declare(*wanted)

    def bind(self, prefix, form, kind="i", shape=(), **details):
        variable = Variable(self.name(prefix), form, kind, shape, **details)
        self.function.scope.append(variable)
        return variable.name

    def target(self, variable):
        if variable.home in ("global", "closure"):
            self.function.declarations.add(f"{'global' if variable.home == 'global' else 'nonlocal'} {variable.name}")
        return variable.name

    def write_box(self, row):
        if BOX not in self.definitions:
            self.definitions.append(BOX)
            self.changes += ["Box.gain = np.float32(3)", "box.gain = 0.25", "Box.scaled = lambda self, x: -x"]
            self.outside.append(Variable("box", "box", home="global"))
        return "box"

    def enter_loop(self, base):
        function = self.function
        function.loops.append(base)
        function.long_loops = max(function.long_loops, function.loops.count("n"))

    # Leaves

    def literal(self, kind):
        kind = self.pick("iif") if kind == "m" else kind
        if self.uses("dtypes", 0.3):
            dtype = self.pick(DTYPES[kind])
            if kind in "if" and self.uses("edges", 0.5):
                limit = f"np.{kind}info(np.{dtype}).{self.pick(['min', 'max'])}"
                return f"np.{dtype}({limit})"
            return f"np.{dtype}({self.pick(LITERALS[kind]).lstrip('-')})"
        edge = self.uses("edges", 0.3) or (kind == "i" and self.uses("integers", 0.08))
        text = self.pick((EDGES if edge else LITERALS)[kind])
        return f"({text})" if text[0] == "-" else text

    def size(self, base):
        if base.isdigit():
            return base
        arrays = [v for v in self.visible() if v.form == "array" and Axis(base) in v.shape]
        if arrays and self.chance(0.6):
            array = self.pick(arrays)
            axis = array.shape.index(Axis(base))
            return f"len({array.name})" if axis == 0 and self.chance(0.6) else f"{array.name}.shape[{axis}]"
        return self.find("size", base=base).name

    def length(self, axis):
        if axis.cut in LENGTHS:
            return LENGTHS[axis.cut].format(self.size(axis.base))
        return axis.cut[1:] if axis.cut[0] == ":" else f"{self.size(axis.base)} - ({axis.cut[:-1]})"

    def index(self, base):
        counters = [v for v in self.function.scope if v.form == "index" and v.base == base]
        if counters and self.chance(0.93):
            counter = self.pick(counters)
            if counter.inner and self.chance(0.4):
                return f"{counter.name} + 1"
            return self.pick(["{}"] * 7 + ["{} - 1", "{} - 1", "-1 - {}"]).format(counter.name)
        if self.chance(0.12 if self.function is self.entry else 0.5):
            return self.find("index", base=base).name
        return str(self.random.randrange(-1, int(base))) if base.isdigit() else self.pick(["0", "-1"])

    def view(self, array, shape):
        """Subscript `array` so that it has `shape`, or return None if that cannot be done."""
        wanted = [axis for axis in shape if axis != UNIT]
        if len(wanted) > len(array.shape) or any(a.cut and a not in wanted for a in array.shape):
            return None
        places = []
        for axis in wanted:
            free = [p for p, a in enumerate(array.shape) if p not in places and a in (axis, Axis(axis.base))]
            if not free:
                return None
            places.append(free[0] if self.chance(0.75) else free[-1])
        if any(a.cut and p not in places for p, a in enumerate(array.shape)):
            return None
        keys = []
        for place, axis in enumerate(array.shape):
            if place not in places:
                keys.append(self.index(axis.base))
            elif (cut := wanted[places.index(place)].cut) != axis.cut:
                keys.append(self.pick(SLICES.get(cut, [cut])))
            else:
                keys.append(self.pick(SLICES[""]) if self.uses("slices") else ":")
        while keys and keys[-1] == ":" and self.chance(0.8):
            keys.pop()
        if len(keys) == len(array.shape) > 1 and keys[0] == ":" and self.chance(0.3):
            keys[0] = "..."
        separator = "][" if not shape and self.chance(0.1) else ", "
        text = f"{array.name}[{separator.join(keys)}]" if keys else array.name
        order = [sorted(places).index(place) for place in places]
        if order != sorted(order):
            text += ".T" if order == sorted(order, reverse=True) else f".transpose{tuple(order)}"
        if UNIT in shape:
            text += f"[{', '.join('None' if axis == UNIT else ':' for axis in shape)}]"
        return text

    def part(self, kind, shape, writing=False):
        """An element or a view of an array, which is new if none fits."""
        arrays = [v for v in self.visible() if v.form == "array" and v.kind == kind]
        self.random.shuffle(arrays)
        if not self.chance(0.4 / max(len(arrays), 1) ** 2):
            for array in arrays:
                if text := self.view(array, shape):
                    return self.target(array) if writing and text == array.name else text
        axes = [Axis(axis.base) for axis in shape if axis != UNIT]
        while not axes or (len(axes) < 3 and self.chance(0.3 / len(axes))):
            loops = [base for base in self.function.loops if base]
            axes.insert(self.pick([0, len(axes)]), Axis(self.pick(loops or self.bases)))
        array = self.declare("array", kind, tuple(axes))
        text = self.view(array, shape)
        return self.target(array) if writing and text == array.name else text

    def leaf(self, kind, shape=()):
        if shape or kind[0] == "@" or (kind != "m" and self.chance(0.4)):
            return self.part(kind, shape)
        if kind != "m" and self.chance(0.3):
            return self.literal(kind)
        counters = [v.name for v in self.function.scope if v.form == "index"]
        if kind == "i" and counters and self.chance(0.6):
            return self.pick(counters)
        return self.find("scalar", kind, reuse=0.9).name

    def place(self, kind, shape=()):
        if shape or (kind != "m" and self.chance(0.35)):
            text = self.part(kind, shape, writing=True)
            return text + "[...]" * text.endswith((".T", ")"))
        return self.target(self.find("scalar", kind, reuse=0.8))
