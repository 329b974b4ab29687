"""The language of the run-time library: a subset of Python in which every value is a 64-bit word.

`p[i]` is the i-th word at an address, and `p.name` a field from `layout.FIELDS`. `c.name` is an outside symbol, and
upper-case names are the module's integer constants. These functions are translated to LLVM, and never run in Python.
Docstrings are skipped, and a function that ends without a `return` gives 0.
"""

from __future__ import annotations

import ast
import inspect
from types import ModuleType
from typing import Any, TypeAlias

from tenfold._compiler.native import ir, layout

Word: TypeAlias = Any

# The language's built-in names. `_Translator` gives them their meanings.
c: Any = None
stack: Any = None  # stack(words): the address of scratch memory
call: Any = None  # call(address, *words)
int32: Any = None  # the low half of a word, as a C function returned it
as_double: Any = None  # passes a word's bits to a C function as a double
real_of: Any = None  # the bits of an integer as a double
real_sum: Any = None  # the sum of two doubles, given and returned as bits
leading_zeros: Any = None
trailing_zeros: Any = None
load8: Any = None  # the narrow loads extend with zeros
load16: Any = None
load32: Any = None
store8: Any = None
store16: Any = None
store32: Any = None

_OPERATORS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"},
}
_TESTS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


def inline(function: Any) -> Any:
    """Marks a function that is worth copying into its callers."""
    return function


def translate(sources: list[ModuleType]) -> str:
    """The LLVM text for every function in these modules, each with `tenfold_` before its name."""
    module = ir.Module()
    for source in sources:
        for node in ast.parse(inspect.getsource(source)).body:
            if isinstance(node, ast.FunctionDef):
                _Translator(module, node, vars(source))
    return module.text()


class _Translator:
    """Translates one function, and adds it to the module."""

    def __init__(self, module: ir.Module, node: ast.FunctionDef, names: dict[str, Any]) -> None:
        attributes = "alwaysinline" if node.decorator_list else "noinline"
        self.f = ir.Function(module, f"tenfold_{node.name}", len(node.args.args), attributes)
        self.names = names
        self.variables: dict[str, str] = {}
        self.loops: list[tuple[str, str]] = []
        for argument, parameter in zip(node.args.args, self.f.parameters, strict=True):
            self.assign(ast.Name(argument.arg), parameter)
        self.block(node.body)
        self.f.end("ret i64 0")

    def block(self, statements: list[ast.stmt]) -> None:
        f = self.f
        for statement in statements:
            match statement:
                case ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(value):
                    self.word(value)
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                    for target, word in zip(targets, [self.word(each) for each in values], strict=True):
                        self.assign(target, word)
                case ast.Assign(targets, value):
                    word = self.word(value)
                    for target in targets:
                        self.assign(target, word)
                case ast.AugAssign(target, op, value):
                    self.assign(target, self.word(ast.BinOp(target, op, value)))
                case ast.Return(value):
                    f.end(f"ret i64 {self.word(value) if value else 0}")
                case ast.Continue() | ast.Break():
                    f.jump(self.loops[-1][isinstance(statement, ast.Break)])
                case ast.If(ast.Name(name), body, orelse) if name.isupper():  # the other arm's symbols may not exist
                    self.block(body if self.names[name] else orelse)
                case ast.If(test, body, orelse):
                    yes, no, after = f.fresh(), f.fresh(), f.fresh()
                    self.branch(test, yes, no)
                    for label, arm in ((yes, body), (no, orelse)):
                        f.start(label)
                        self.block(arm)
                        f.jump(after)
                    f.start(after)
                case ast.While(test, body):
                    self.loop(test, body, [])
                case ast.For(ast.Name() as target, ast.Call(ast.Name("range"), bounds), body):
                    start, stop = bounds if len(bounds) == 2 else (ast.Constant(0), bounds[0])
                    limit = ast.Name(f.fresh("limit"))
                    self.assign(limit, self.word(stop))
                    self.assign(target, self.word(start))
                    step = ast.AugAssign(target, ast.Add(), ast.Constant(1))
                    self.loop(ast.Compare(target, [ast.Lt()], [limit]), body, [step])
                case _:
                    raise SyntaxError(ast.unparse(statement))

    def loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        f = self.f
        head, inside, again, after = f.fresh(), f.fresh(), f.fresh(), f.fresh()
        f.start(head)
        self.branch(test, inside, after)
        f.start(inside)
        self.loops.append((again, after))
        self.block(body)
        self.loops.pop()
        f.start(again)
        self.block(step)
        f.jump(head)
        f.start(after)

    def branch(self, test: ast.expr, yes: str, no: str) -> None:
        f = self.f
        match test:
            case ast.BoolOp(op, [*firsts, last]):
                for each in firsts:
                    onward = f.fresh()
                    self.branch(each, *((onward, no) if isinstance(op, ast.And) else (yes, onward)))
                    f.start(onward)
                self.branch(last, yes, no)
            case ast.UnaryOp(ast.Not(), operand):
                self.branch(operand, no, yes)
            case _:
                f.branch(f.test("ne", self.word(test), 0), yes, no)

    def location(self, node: ast.expr) -> tuple[str, ir.Word]:
        """The base address and byte offset of `p.name` or `p[i]`."""
        if isinstance(node, ast.Attribute):
            return self.word(node.value), layout.FIELDS[node.attr]
        assert isinstance(node, ast.Subscript)
        return self.word(node.value), self.f.mul(self.word(node.slice), 8)

    def assign(self, target: ast.expr, word: str) -> None:
        if not isinstance(target, ast.Name):
            return self.f.store(*self.location(target), word)
        if target.id not in self.variables:
            self.variables[target.id] = self.f.variable()
        self.f.set(self.variables[target.id], word)

    def word(self, node: ast.expr) -> str:
        f = self.f
        match node:
            case ast.Constant(int(value)):
                return str(int(value))
            case ast.Name(name) if name in self.variables:
                return f.get(self.variables[name])
            case ast.Name(name):
                return str(self.names[name]) if name.isupper() else f"ptrtoint (ptr @tenfold_{name} to i64)"
            case ast.Attribute(ast.Name("c"), name):
                f.module.declarations[name] = f"@{name} = external global i8"
                return f"ptrtoint (ptr @{name} to i64)"
            case ast.Attribute(_, name) if name in layout.IN_LINE:
                return f.add(*self.location(node))
            case ast.Attribute() | ast.Subscript():
                return f.load(*self.location(node))
            case ast.BinOp(left, op, right):
                return f.op(_OPERATORS[type(op)], self.word(left), self.word(right))
            case ast.UnaryOp(ast.USub(), operand):
                return f.sub(0, self.word(operand))
            case ast.Compare(left, [test], [right]):
                return f.convert("zext", f.test(_TESTS[type(test)], self.word(left), self.word(right)), "i1", "i64")
            case ast.IfExp(test, body, orelse):  # both sides are evaluated
                return f.select(f.test("ne", self.word(test), 0), self.word(body), self.word(orelse))
            case ast.Call(ast.Attribute(ast.Name("c"), name), arguments):
                return f.call(name, *[self.argument(each) for each in arguments])
            case ast.Call(ast.Name(name), arguments):
                return self.call(name, [self.word(each) for each in arguments])
        raise SyntaxError(ast.unparse(node))

    def argument(self, node: ast.expr) -> str | tuple[str, str]:
        match node:
            case ast.Call(ast.Name("as_double"), [bits]):
                return "double", self.f.convert("bitcast", self.word(bits), "i64", "double")
        return self.word(node)

    def call(self, name: str, words: list[str]) -> str:
        f = self.f
        match name:
            case "stack":
                return f.stack(words[0])
            case "call":
                return f.call_address(*words)
            case "int32":
                return f.convert("sext", f.convert("trunc", words[0], "i64", "i32"), "i32", "i64")
            case "real_of":
                return f.convert("bitcast", f.convert("sitofp", words[0], "i64", "double"), "double", "i64")
            case "real_sum":
                left, right = (f.convert("bitcast", word, "i64", "double") for word in words)
                return f.convert("bitcast", f.op("fadd", left, right, "double"), "double", "i64")
            case "abs":
                return f.most(words[0], f.sub(0, words[0]))
            case "min" | "max":
                return (f.least if name == "min" else f.most)(*words)
            case "leading_zeros" | "trailing_zeros":
                return f.intrinsic(f"ct{name[0]}z.i64", "i64", ("i64", words[0]), ("i1", "false"))
            case "load8" | "load16" | "load32":
                return f.convert("zext", f.load(words[0], 0, f"i{name[4:]}"), f"i{name[4:]}", "i64")
            case "store8" | "store16" | "store32":
                f.store(words[0], 0, f.convert("trunc", words[1], "i64", f"i{name[5:]}"), f"i{name[5:]}")
                return "0"
        return f.call(f"tenfold_{name}", *words)
