"""Scripts mean under `tenfold run` what they do under `python`, with compilation forced."""

import pytest

from tests.features.run.scripts import same

HEAD = "import sys, traceback, warnings\nimport numpy as np\nx = np.arange(10.0)\n"

SCRIPTS = {
    "variables": """
kept = total = 0
for i in range(1001):
    total += x[i % 10]
    if i == 5000:
        never = 1
    gone = i
    del gone
    max = max(i, 3) if callable(max) else max + 1
else:
    print("else", i)
while total > 0:
    total -= 1000
    if total < 2000:
        break
print(total, i, max, kept)
print(never)
""",
    "functions share the globals": """
def bump():
    global count
    count += step
read = lambda: (count, step)
class Reader:
    def read(self):
        return inner
count = 0
for step in range(101):
    bump()
    count *= 1.0
    inner = step * 2
    last = read(), Reader().read()
    later = (step for _ in range(1))
step = -1
print(count, last, next(later))
""",
    "reflection": """
import cProfile, io, contextlib, timeit
def peek(name):
    return globals()[name]
for i in range(50):
    a = i * 2
    b = peek("a")
for j in range(3):
    print(eval("j + 1"))
print(b)
""",
    "an alias of the globals": """
this = sys.modules[__name__]
rate = 0.2
for i in range(9):
    rate = 0.5
    setattr(this, "rate", 1.0)
    x[i] = rate
print(x)
""",
    "a helper that reads its caller's variables": """
def peek():
    return sys._getframe(1).f_locals["i"]
def fill():
    for j in range(9):
        x[j] += 1
for i in range(9):
    fill()
    x[i] = peek()
print(x)
""",
    "a file that is opened and dropped": """
for run in range(9):
    x[run] += 1
    open("result", "w").write(f"run {run} result")
    with open("result") as file:
        print(file.read())
    open("result", "w").write("final result")
""",
    "an argument that is let go": """
def finish(file):
    file.write("data")
    del file
    for j in range(9):
        x[j] += 1
    return open("result").read()
print(finish(open("result", "w")))
""",
    "a class that cannot be hashed": """
class Odd(type):
    def __eq__(cls, other):
        return True
class Thing(metaclass=Odd):
    pass
def fill(thing, things):
    for j in range(9):
        x[j] += 1
fill(Thing(), [Thing()])
for i in range(9):
    try:
        x[i] = previous
    except NameError as error:
        print(repr(error))
    previous = i
for i in range(9):
    raise UnboundLocalError("custom")
""",
    "numbers that are only passed on": """
class Model:
    def __init__(self, rate, size):
        self.rate, self.size = rate, size
    def parameters(self):
        found = {}
        for name in ("rate", "size"):
            found[name] = getattr(self, name)
        return found
KINDS = float, np.float64, np.float32
def copy_of(model):
    given = model.parameters()
    made = Model(**given)
    return made, given
for made, given in map(copy_of, [Model(kind(0.1 * i), 1000 + i) for kind in KINDS for i in range(9)]):
    print(vars(made)["rate"] is given["rate"] is made.parameters()["rate"], made.parameters()["size"] is given["size"])
""",
    "an index with a mask and a new axis": """
def pick(a, mask):
    return a[mask, None]
for i in range(9):
    x[i] = pick(x, x > i).sum() + x[..., x > 3].sum()
print(x)
""",
    "a warning from below inlined helpers": """
def advise():
    warnings.warn("advice", stacklevel=4)
def inner(i):
    x[0] += i
    if i == 8:
        advise()
def outer(i):
    inner(i)
list(map(outer, [1] * 9 + [8] * 3))
""",
    "code in strings": """
import timeit
seen = []
for k in range(3):
    unnamed = 0
    for n in range(3):
        unnamed += n
    timeit.timeit("seen.append(k)", "from __main__ import seen, k", number=1)
for m in range(3):
    m += 1
print(seen, unnamed)
""",
    "another module reads main": """
import spy
for i in range(50):
    a = i * 2
    b = spy.read()
print(b)
""",
    "definitions in a loop": """
import pickle
for i in range(3):
    def f(y: int = i):
        return y
    g = lambda: i
    for j in range(9):
        x[j] += f() + g()
for i in range(2):
    class C:
        pass
    note: int = i
    for j in range(9):
        x[j] += note
print(x, f.__qualname__, g.__qualname__, C.__qualname__, pickle.loads(pickle.dumps(f)) is f, __annotations__)
""",
    "tracebacks": """
def inner(i):
    return x[i]
class Outer:
    def __call__(self, n):
        s = 0
        for i in range(n):
            s += inner(i)
        return s
try:
    for n in range(20):
        s = Outer()(n)
except IndexError:
    traceback.print_exc()
print(n, s)
for n in range(20):
    s = list(map(Outer(), [n]))
""",
    "a name with no value": """
for i in range(9):
    x[i] += 1
    if i == 7:
        print(late)
        late = 1
""",
    "exit from a loop": """
import atexit
atexit.register(lambda: print(x))
for i in range(9):
    x[i] += 1
    if i == 7:
        sys.exit(3)
""",
    "warnings": """
for i in range(9):
    x[i] = x[i] / x[0]
    np.ma.masked_array([1.0], [True])[0].__float__()
for i in range(9):
    x[i] = np.float64(i) / 0
""",
    "a function that asks who called it": """
import inspect
def caller():
    return inspect.stack()[1].lineno, inspect.stack()[1].function
def middle():
    return caller()
for i in range(9):
    x[i] += 1
    print(caller(), middle())
""",
    "signatures": """
import functools, inspect, types
def every(a, b=1, /, c=2, *rest, d, e=5, **more):
    "The docstring."
    for _ in range(9):
        a += 1
    return a, b, c, rest, d, e, more, x[1]
class Base:
    def name(self, __private=0):
        return "base"
class Child(Base):
    def name(self):
        return super().name() + "'s child"
    @functools.cached_property
    def size(self):
        return len(x)
print(every(1, d=4), every(1, 2, 3, 4, d=0, a=9), inspect.getfullargspec(every), inspect.getsource(every))
every.__defaults__ = (7, 8)
copy = types.FunctionType(every.__code__, {"x": "other"})
print(every(1, d=4), copy(1, 2, 3, d=4, e=5), every.__doc__, copy.__doc__, Child().name(), Child().size)
every()
""",
    "deep recursion": """
def depth(n):
    return x[0] if n == 0 else 1 + depth(n - 1)
print(depth(990))
""",
    "tenfold's own functions": """
import tenfold as ten
@ten.fuse
def fused(y):
    return ten.exp(y)
def plain(y):
    return ten.exp(y)
big = np.ones(10_001)
for i in range(40):
    found = [type(fused(big)), type(plain(big)), type(ten.exp(big)), type(fused(ten.asarray(big)))]
    x[0] += i
print(found)
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(tmp_path, name):
    spy = {"spy.py": "import __main__\ndef read():\n    return __main__.a\n"}
    _, compiled = same(tmp_path, HEAD + SCRIPTS[name], others=spy)
    assert compiled.regions or compiled.kernels


LARGE = """
import numpy as np
u = np.zeros((101, 103))
u[50, 50] = 1
def run():
    {body}
{top}
print(u.sum().hex(), change.max().hex())
"""
STEPS = """for step in range({turns}):
        change = u[:-2] + u[2:] - 2 * u[1:-1]
        u[1:-1] += 0.25 * change
"""


@pytest.mark.parametrize(("mode", "turns"), [("always", 41), ("auto", 60_001)])
def test_large_statements_at_the_top_level_become_kernels(tmp_path, mode, turns):
    _, compiled = same(tmp_path, LARGE.format(body="pass", top=STEPS.format(turns=turns)), mode=mode)
    assert compiled.kernels or (mode == "auto" and compiled.regions)


def test_a_callback_of_a_library_is_compiled_by_default(tmp_path):
    source = """
        import functools
        import numpy as np
        def step(x, _):
            for i in range(1, len(x)):
                x[i] = 0.5 * (x[i] + x[i - 1])
            return x
        print(functools.reduce(step, range(3000), np.arange(1001.0)).sum().hex())
    """
    assert same(tmp_path, source, mode="auto")[1].regions


def test_a_tiny_function_gets_its_own_code_back(tmp_path):
    source = """
        import numpy as np
        def tiny(x):
            return x + 1
        print(sum(tiny(i) for i in range(50_000)), tiny.__code__.co_names)
    """
    assert same(tmp_path, source, mode="auto")[0].out == "1250025000 ()\n"


def test_functions_get_their_own_code_back_for_a_library_that_reads_bytecode(tmp_path):
    source = """
        def before(x):
            return x + 1
        import numba
        def after(x):
            return x + 1
        print(before.__code__.co_code == after.__code__.co_code, after.__code__.co_names)
    """
    assert same(tmp_path, source, others={"numba.py": ""})[0].out == "True ()\n"


def test_a_warning_counts_only_the_programs_frames(tmp_path):
    source = """
        import warnings
        import numpy as np
        def advise(level):
            warnings.warn(f"level {level}", DeprecationWarning, stacklevel=level)
        def middle(level):
            advise(level)
        def outer(level):
            for _ in range(9):
                middle(level)
        for level in range(5):
            outer(level)
        warnings.simplefilter("error")
        outer(1)
    """
    assert same(tmp_path, source, mode="auto")[0].err.count("DeprecationWarning: level") == 6
