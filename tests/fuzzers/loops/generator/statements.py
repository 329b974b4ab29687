"""Drawing statements, blocks and loops, and the helper functions that hold them."""

from tests.fuzzers.loops.generator.expressions import ExpressionWriter, Row, index_rules
from tests.fuzzers.loops.generator.fragments import COUNTS, FILLS, REBIND, as_tuple, indent
from tests.fuzzers.loops.generator.statement_templates import STATEMENTS
from tests.fuzzers.loops.generator.variables import LENGTHS, Axis, Function, Variable

STATEMENT_RULES = index_rules(STATEMENTS)


class StatementWriter(ExpressionWriter):
    # Helpers

    def write_call(self, row):
        caller, result = self.function, (row.kind, row.shape)
        helpers = [helper for helper in self.helpers if helper.result == result]
        portable = all(axis.cut in LENGTHS for axis in row.shape)
        if portable and self.helpers_begun < 2 and (not helpers or self.chance(0.2)):
            helpers = [self.helper(result)]
        if not helpers:
            return self.leaf(*result)
        helper = self.pick(helpers)
        caller.long_loops = max(caller.long_loops, caller.loops.count("n") + helper.long_loops)
        arguments = [self.pick(["1", "2", "3"])] if helper.recursive else []
        given = helper.parameters[: len(helper.parameters) - self.random.randint(0, helper.defaults)]
        named = False
        for parameter in given:
            named = named or self.chance(0.1)
            arguments.append(f"{parameter.name}=" * named + self.argument(parameter))
        return f"{helper.name}({', '.join(arguments)})"

    def argument(self, parameter):
        match parameter.form:
            case "scalar":
                return self.leaf(parameter.kind)
            case "array":
                return self.part(parameter.kind, parameter.shape)
            case "size":
                return self.size(parameter.base)
            case "index":
                return self.index(parameter.base)
        return self.find(parameter.form, parameter.kind, parameter.shape).name

    def helper(self, result):
        caller, budget = self.function, self.budget
        self.helpers_begun += 1
        self.function = helper = Function(self.name("helper"), result, recursive=self.chance(0.2))
        self.budget = self.pick([0, 1, 1, 2, 2])
        body = []
        while self.budget > 0:
            body += self.statement()
        value, other_value = self.expression(*result), self.leaf(*result)
        self.function, self.budget = caller, budget - 1

        helper.parameters.sort(key=lambda parameter: parameter.form == "scalar")
        names = [parameter.name for parameter in helper.parameters]
        scalars = [parameter for parameter in helper.parameters if parameter.form == "scalar"]
        optional = scalars[self.random.randint(0, len(scalars)) :]
        helper.defaults = len(optional)
        signature = names[: len(names) - len(optional)] + [f"{p.name}={self.literal(p.kind)}" for p in optional]
        if optional:
            self.changes.append(f"{helper.name}.__defaults__ = {as_tuple([self.literal(p.kind) for p in optional])}")
        if helper.recursive:
            signature.insert(0, "depth")
            body += ["if depth <= 0:" + COUNTS, f"    return {value}" + COUNTS]
            again = f"{helper.name}({', '.join(['depth - 1', *names])})"
            value = f"{again} {'^' if result[0] == 'b' else '+'} {other_value}"
        self.definitions.append("\n".join(self.define(helper, helper.name, signature, [*body, f"return {value}"])))
        if self.chance(0.3):
            other = f"other_{helper.name}"
            self.definitions.append("\n".join(self.define(helper, other, signature, [*body, f"return {other_value}"])))
            self.changes += [f"{helper.name} = {other}", f"{helper.name}.__code__ = {other}.__code__"]
        self.helpers.append(helper)
        return helper

    def define(self, function, name, signature, body):
        lines = [*sorted(function.declarations), *function.preamble, *body]
        return [f"def {name}({', '.join(signature)}):", *indent(lines)]

    # Statements

    def statement(self):
        return [*self.unseen_change(), *self.own_statement()]

    def unseen_change(self):
        """Now and then, rebind a global in a way that only the compiler's guards can notice."""
        names = [v.name for v in self.outside if v.home == "global" and v.form == "scalar" and v.kind != "b"]
        if not names or not self.function.loops or self.meddling.random() < 0.6:
            return []
        if REBIND not in self.definitions:
            self.definitions.append(REBIND)
        name = self.meddling.choice(names)
        # In the second form, the old value is still waiting for its addition when the global changes.
        step = self.meddling.choice(["1", f"(_rebind({name!r}, {name} + 2) or 1)"])
        return [f"_rebind({name!r}, {name} + {step})"]

    def own_statement(self):
        function = self.function
        self.budget -= 1
        if self.budget > 0:
            if len(function.loops) < 3 and self.chance(0.25 if function.loops else 0.4):
                return self.loop()
            if self.chance(0.3 if "control" in self.features else 0.1):
                return self.branch()
            if self.uses("handlers", 0.5):
                return self.handler()
        if self.may_fault and function.loops and self.chance(0.5):
            return self.fault()
        if function.loops and self.uses("control", 0.3):
            return self.jump()
        kind = self.pick(self.kinds)
        with_array = self.uses("arrays", 0.55) or self.uses("comprehensions", 0.3) or self.chance(0.02)
        shape = self.shape() if with_array else ()
        if shape and self.uses("creation", 0.2):
            return self.empty_then_filled(kind, shape)
        if self.uses("retyping", 0.1):
            return self.retype(kind, shape)
        if self.chance(0.8) and (line := self.apply(STATEMENT_RULES, Row(kind, shape, self.pick([1, 1, 2])))):
            return [line]
        return self.assignment(kind, shape)

    def assignment(self, kind, shape):
        arrays = [v for v in self.visible() if v.form == "array" and v.kind in "bifc"]
        if shape and arrays and self.chance(0.5):
            array = self.pick(arrays)
            return [f"{self.target(array)} = {self.expression(array.kind, array.shape)}"]
        value = self.expression(kind, shape)
        return [f"{self.bind('v', 'array' if shape else 'scalar', kind, shape)} = {value}"]

    def retype(self, kind, shape):
        condition, first = self.expression("b", (), 1), self.expression(kind, shape, 1)
        second = "None" if self.chance(0.2) else self.expression(self.pick("bifc"), self.pick([(), self.shape()]), 1)
        name = self.write_result(None)
        return [f"if {condition}:", f"    {name} = {first}", "else:", f"    {name} = {second}"]

    def empty_then_filled(self, kind, shape):
        empty = self.text(self.pick(["np.empty({#*}, {%k})", "np.empty_like({!k:*})"]), kind, shape)
        name = self.name("v")
        if self.chance(0.5):
            fill = [f"{name}[...] = {self.expression(kind, shape, 1)}{FILLS}"]
        else:
            counter = self.bind("i", "index", base="" if shape[0].cut else shape[0].base)
            self.enter_loop(shape[0].base)
            store = f"    {name}[{counter}] = {self.expression(kind, shape[1:], 1)}{FILLS}"
            fill = [f"for {counter} in range(len({name})):{FILLS}", store]
            self.function.loops.pop()
            self.function.scope.pop()
        self.function.scope.append(Variable(name, "array", kind, shape))
        return [f"{name} = {empty}", *fill]

    def fault(self):
        self.may_fault = False
        if self.chance(0.07):
            name = self.name("u")
            return [self.text(f"if {{b}}: {name} = {{f}}"), self.text(f"{{=f}} += {name}")]
        return [self.apply(STATEMENT_RULES, Row(self.pick("if"), (), 1), ["faults"])]

    def jump(self):
        function = self.function
        condition = self.expression("b")
        jump = self.pick(["break", "break", "return", *["continue"] * 2 * function.may_continue])
        if jump == "return":
            jump = f"return {self.leaf(*function.result) if function.result else self.state()}"
        return [f"if {condition}:", f"    {jump}"]

    def block(self, most=3):
        mark, lines = len(self.function.scope), self.statement()
        for _ in range(most - 1):
            if self.budget > 0 and self.chance(0.7):
                lines += self.statement()
        lines += self.observe(mark)
        del self.function.scope[mark:]
        return indent(lines)

    def observe(self, mark):
        """Let the last variable of a block outlive it, so that a wrong value shows."""
        made = [v for v in self.function.scope[mark:] if v.form != "index"]
        if not made:
            return []
        last = made[-1]
        if last.form != "result" and last.kind in "ifc" and self.chance(0.6):
            return [f"{self.place(last.kind, last.shape)} += {last.name}"]
        kept = Variable(self.name("r"), "result")
        self.function.lasting.append(kept)
        self.function.preamble.append(f"{kept.name} = {self.pick(['None', '0'])}")
        return [f"{kept.name} = {last.name}"]

    def branch(self):
        lines = [f"if {self.expression('b' if self.chance(0.85) else self.pick(self.kinds))}:", *self.block(2)]
        if self.chance(0.15):
            lines += [f"elif {self.expression('b', (), 1)}:", *self.block(1)]
        if self.chance(0.4):
            lines += ["else:", *self.block(1)]
        return lines

    def handler(self):
        if self.chance(0.35):
            setting = self.text("{all|all|divide|over|invalid}='{ignore|raise|warn}'")
            return [f"with np.errstate({setting}):", *self.block(2)]
        lines = ["try:", *self.block(2), *(indent(self.fault()) if self.chance(0.5) else [])]
        caught = self.chance(0.85)
        if caught:
            classes = ["Exception"] * 3 + ["IndexError", "ArithmeticError", "(ValueError, TypeError, IndexError)"]
            lines += [f"except {self.pick(classes)}:", *self.block(1)]
            if self.chance(0.15):
                lines += ["else:", *self.block(1)]
        if not caught or self.chance(0.2):
            lines += ["finally:", *self.block(1)]
        return lines

    def loop(self):
        function = self.function
        base, mark, outer_may_continue = self.pick(self.bases), len(function.scope), function.may_continue
        function.may_continue, last = True, []
        if self.uses("control", 0.4):
            head, last = self.while_head(base)
        elif self.uses("iterators", 0.8) or self.uses("lists", 0.3) or self.uses("tuples", 0.2):
            head = [self.iterator_head(base)]
        else:
            head = [self.range_head(base)]
        counters = function.scope[mark:]
        self.enter_loop(base)
        lines = head + self.block() + indent(last)
        if counters and head[0].startswith("for") and self.chance(0.04):
            lines.append(f"    {counters[0].name} = {counters[0].name} * 2")  # the next turn must not see this
        function.loops.pop()
        function.may_continue = outer_may_continue
        del function.scope[mark:]
        if self.uses("control", 0.25):
            lines += ["else:", *self.block(1)]
        if counters and self.chance(0.4):  # after a loop of no turns, the variable is unbound or has its old value
            name = self.pick(counters).name
            function.scope.append(Variable(name, "result"))
            if head[0].startswith("for") and self.chance(0.8):
                lines.insert(0, f"{name} = {self.pick(['-1', '0', 'None'])}")
        return lines

    def range_head(self, base):
        size = self.size(base)
        outer = [v.name for v in self.function.scope if v.form == "index" and v.base == base]
        forms = ["{0}"] * 8 + ["1, {0}", "{0} - 1", "1, {0} - 1", "{0} - 1, -1, -1", "0, {0}, 2", "{0} - 1, 0, -3"]
        if self.uses("iterators") or self.chance(0.1):
            forms += ["{0}, 0", "1, {0}, {0} + 1", "np.int32({0})"]
        if outer:
            forms += ["{1}", "{1} + 1", "{1}, {0}", "{1} + 1, {0}", "{1} - 1, -1, -1"] * 2
        form = self.pick(forms)
        bounds = form.format(size, self.pick(outer) if outer else "")
        if self.uses("edges", 0.1):
            bounds = self.text("{2 ** 63 - 2, 2 ** 63 + 1|2 ** 63 - 9, 2 ** 63 - 1, 5|-2 ** 63 + 2, -2 ** 63, -3}")
            return f"for {self.bind('i', 'scalar')} in range({bounds}):"
        return f"for {self.bind('i', 'index', base=base, inner=form.endswith('{0} - 1'))} in range({bounds}):"

    def while_head(self, base):
        size, condition = self.size(base), self.expression("b", (), 1) if self.chance(0.4) else None
        name = self.bind("i", "index", base=base)
        also = f" and {condition}" if condition else ""
        match self.pick(["up", "down", "forever"]):
            case "up":
                self.function.may_continue = False
                return [f"{name} = 0", f"while {name} < {size}{also}:"], [f"{name} += 1{COUNTS}"]
            case "down":
                return [f"{name} = {size}", f"while {name} > 0{also}:", f"    {name} -= 1{COUNTS}"], []
        stop = [f"{name} += 1{COUNTS}", f"if {name} >= {size}: break{COUNTS}"]
        return [f"{name} = -1", "while True:", *indent(stop)], []

    def sequence(self, base):
        """Something to loop over, with the kind and shape of its items."""
        kind, axes = self.pick(self.kinds), (Axis(base),)
        if self.chance(0.7 if self.features & {"lists", "tuples"} else 0.2):
            return self.find("list" if self.uses("lists") or self.chance(0.4) else "tuple", kind, axes).name, kind, ()
        item = (self.whole_axis(),) if self.chance(0.3) else ()
        return self.expression(kind, axes + item, int(self.chance(0.2))), kind, item

    def iterator_head(self, base):
        def item(kind, shape):
            return self.bind("x", "array" if shape else "scalar", kind, shape)

        form = self.pick(["plain", "plain", "enumerate", "enumerate", "zip", "both", "ndindex", "range", "other"])
        if form == "range":
            size = self.size(base)
            return f"for {self.bind('i', 'index', base=base)} in reversed(range({size})):"
        if form == "ndindex":
            other = self.pick("m23")
            sizes = self.pick(["{}, {}", "({}, {})"]).format(self.size(base), self.size(other))
            names = [self.bind("i", "index", base=each) for each in (base, other)]
            return f"for {', '.join(names)} in np.ndindex({sizes}):"
        first, *first_type = self.sequence(base)
        if self.chance(0.2):
            first = f"reversed({first})"
        if form == "other":
            wrappers = ["iter({})", "(item for item in {})", "map(lambda item: item, {})", "list({})"]
            first = self.pick([*wrappers, "dict(enumerate({})).values()"]).format(first)
        if form == "enumerate":
            if self.chance(0.2):
                return f"for {self.bind('i', 'index')}, {item(*first_type)} in enumerate({first}, 1):"
            return f"for {self.bind('i', 'index', base=base)}, {item(*first_type)} in enumerate({first}):"
        if form in ("zip", "both"):
            second, *second_type = self.sequence(base if self.chance(0.7) else self.pick(self.bases))
            pairs = f"zip({first}, {second}{', strict=True' * self.chance(0.1)})"
            names = f"{item(*first_type)}, {item(*second_type)}"
            if form == "zip":
                return f"for {names} in {pairs}:"
            return f"for {self.bind('i', 'index', base=base)}, ({names}) in enumerate({pairs}):"
        return f"for {item(*first_type)} in {first}:"

    def state(self):
        variables = self.function.lasting + self.function.scope
        return as_tuple([v.name for v in variables if v.form not in ("size", "rng")])
