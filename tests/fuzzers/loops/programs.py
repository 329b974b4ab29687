"""Write small random programs with loops, for `fuzz.py` to run with and without `fuse`.

Generation works backwards from a type: asked for a float vector of length n, the writer fills in a template, takes
a view of a variable, or declares a new input. So most programs run to their end, and every input is used. A type is
a kind and a symbolic shape. Exact dtypes, lengths and layouts are left to each call, which can therefore vary them.

Every program ends, and soon: a `while` counts its turns, recursion counts its depth, no loop runs over a list that
grows, and a product of Python integers that may feed itself is reduced by a modulus.

The writer is built up in `generator`: first variables, then expressions, then statements. This file adds the inputs.
"""

from typing import NamedTuple

from tests.fuzzers.loops.generator.fragments import BOX, HEADER, OBJECTS, as_tuple, indent
from tests.fuzzers.loops.generator.statements import StatementWriter
from tests.fuzzers.loops.generator.variables import EDGES, LITERALS, Axis


class Call(NamedTuple):
    setup: str  # statements that run in the module, may rebind its globals, and leave the tuple `arguments`
    errors: str  # "default", "error" for warnings as errors, or a setting for `np.errstate(all=...)`


class Program(NamedTuple):
    source: str  # a module that defines `entry`
    calls: tuple
    features: tuple


class Writer(StatementWriter):
    def input_type(self, variable):
        """Choose what stays the same from call to call, unless a call sets out to change it."""
        kind = self.pick("if") if variable.kind == "m" else variable.kind
        if kind[0] == "@":
            return self.pick(["int64", "int64", "int32", "int8", "uint8"]), "C"
        if variable.form != "array":
            return (self.dtype(kind) if self.chance(0.6 if "dtypes" in self.features else 0.2) else kind), "C"
        layouts = ["F", "reversed", "strided", "inner"] * 3 + ["swapped", "swapped", "unaligned", "read-only"]
        return self.dtype(kind), self.pick(layouts) if self.chance(0.7 if "layouts" in self.features else 0.08) else "C"

    def input_value(self, variable, dtype, layout, sizes):
        shape = tuple(sizes[axis.base] for axis in variable.shape)
        seed, edges = self.random.randrange(4096), ", edges=True" * self.uses("edges", 0.7)
        match variable.form:
            case "size":
                return str(sizes[variable.base])
            case "index":
                return str(self.random.randrange(-1, max(sizes[variable.base], 1)))
            case "rng":
                return f"np.random.default_rng({seed})"
            case "sink":
                return "[]"
            case "scalar" if dtype in LITERALS:
                return self.pick((EDGES if edges and self.chance(0.6) else LITERALS)[dtype])
            case "scalar":
                return f"sample({dtype!r}, (1,), {seed}{edges})[0]"
            case "list" | "tuple" if dtype in LITERALS:
                wide = {"b": "bool", "i": "int64", "f": "float64", "c": "complex128"}[dtype]
                items = f"sample({wide!r}, {shape}, {seed}{edges}).tolist()"
                if dtype == "f" and shape[0] and self.uses("retyping", 0.5):
                    items += "[1:] + [np.float32(2)]"
                return f"{variable.form}({items})"
            case "list" | "tuple":
                return f"{variable.form}(sample({dtype!r}, {shape}, {seed}{edges}))"
        if variable.kind[0] == "@":
            return f"sample({dtype!r}, {shape}, {seed}, below={sizes[variable.kind[1:]]})"
        return f"sample({dtype!r}, {shape}, {seed}, {layout!r}{edges})"

    def alias(self, variable, earlier, sizes):
        """Statements that make the argument `variable` share memory with an earlier input, if one fits."""
        name = variable.name
        for other in earlier:
            if other.form != "array" or other.kind != variable.kind:
                continue
            if other.shape == variable.shape:
                if other.home == "parameter" and self.chance(0.35):
                    first, second = self.random.sample([name, other.name], 2)
                    whole = f"whole = np.concatenate(({name}[:1], {other.name}))"
                    return [whole, f"{first}, {second} = whole[1:], whole[:-1]"]
                square = variable.shape == variable.shape[::-1]
                return [f"{name} = {other.name}{self.pick(['', '', '[:]', '[::-1]', '.T' * square])}"]
            if other.shape[1:] == variable.shape and sizes[other.shape[0].base]:
                return [f"{name} = {other.name}[{self.pick([0, -1])}]"]
            if other.shape[:-1] == variable.shape and sizes[other.shape[-1].base]:
                return [f"{name} = {other.name}[..., 0]"]
        return []

    def sizes(self):
        inputs = self.entry.parameters + self.outside
        rank = max([variable.shape.count(Axis("n")) for variable in inputs], default=0)
        longest = {0: 70, 1: 70, 2: 19}.get(max(self.entry.long_loops, rank - (self.entry.long_loops == 0)), 0)
        sizes = {base: self.pick([0, 1, 1] + [2, 3, 3, 4, 4, 5, 5] * 3) for base in "nm"}
        if longest and rank < 3 and self.chance(0.12):
            sizes["n"] = self.random.randint(17, longest)
        return sizes | {"2": 2, "3": 3}

    def calls(self, outside, types, sizes):
        parameters, calls = self.entry.parameters, []
        for number in range(self.pick([2, 2, 3])):
            change = self.pick(["values", "values", "sizes", "sizes", "types", "types"]) if number else None
            lines, rebound = [], []
            if change == "sizes":
                sizes = self.sizes()
                rebound = [variable for variable in outside if variable.shape]
            elif change == "types":
                for variable in self.random.sample(list(types), min(len(types), 2)):
                    features = self.features
                    self.features = features | {self.pick(["dtypes", "dtypes", "layouts"])}
                    types[variable] = self.input_type(variable)
                    self.features = features
            if number and outside and self.chance(0.6):
                rebound.append(self.pick(outside))
            for variable in rebound:
                name = variable.name
                if variable.home == "closure":
                    name = f"cells[{name!r}].cell_contents"
                lines.append(f"{name} = {self.input_value(variable, *types[variable], sizes)}")
            if number and self.changes and self.chance(0.5):
                lines.append(self.pick(self.changes))
            earlier = [variable for variable in outside if variable.home != "closure"]
            for variable in parameters:
                lines.append(f"{variable.name} = {self.input_value(variable, *types[variable], sizes)}")
                if variable.form == "array" and self.chance(0.6 if "aliases" in self.features else 0.04):
                    lines += self.alias(variable, earlier, sizes)
                earlier.append(variable)
            lines.append(f"arguments = {as_tuple([variable.name for variable in parameters])}")
            calls.append(Call("\n".join(lines), self.pick(["default"] * 17 + ["error", "raise", "ignore"])))
        return tuple(calls)

    def program(self):
        entry, body = self.entry, []
        if self.chance(0.3):
            body += self.statement()
        if self.chance(0.93):
            body += self.loop()
        while self.budget > 0 or not body:
            body += self.statement()
        # Now and then most variables die, so that arrays need not escape and dead stores may go.
        body.append(f"return {self.state() if self.chance(0.85) else self.leaf(self.pick(self.kinds))}")

        outside = [variable for variable in self.outside if variable.form != "box"]
        types = {variable: self.input_type(variable) for variable in entry.parameters + outside}
        sizes = self.sizes()
        lines, closure = [HEADER, *self.definitions], []
        if BOX in self.definitions:
            lines.append("box = Box()")
        if "objects" in self.features:
            lines.append(OBJECTS)
        if "python" in self.features:
            lines.append("buffer, table = io.StringIO(), {}")
        for variable in outside:
            line = f"{variable.name} = {self.input_value(variable, *types[variable], sizes)}"
            (closure if variable.home == "closure" else lines).append(line)
        function = self.define(entry, "entry", [variable.name for variable in entry.parameters], body)
        if closure:
            function = ["def enclose():", *indent([*closure, *function, "return entry"]), "entry = enclose()"]
        source = "\n".join([*lines, *function, ""])
        return Program(source, self.calls(outside, types, sizes), tuple(sorted(self.features)))


def program(seed):
    """The program for `seed`: a module's source, and a recipe for the arguments of each call."""
    return Writer(seed).program()
