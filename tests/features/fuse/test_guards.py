"""Whatever changes between two calls, or during one, is seen by a fused function and by a skeleton."""

import numpy as np
import pytest

import tenfold as ten
from tests.support.fuse_oracle import STORAGE, assert_same, check, module_of, numbers, outcome, table

SURROUNDINGS = """
import collections, dataclasses, enum, functools, types

class Base:
    rate, calls = 1.0, 0
    def scale(self, x): return x * number
    @property
    def level(self): return self.rate + 1
    @staticmethod
    def shift(x): return x + 1
    @classmethod
    def own(cls): return cls.rate

class Model(Base):
    def __call__(self, x): return super().scale(x) + self.rate

class Slotted:
    __slots__ = ("rate",)

class Mode(enum.Enum):
    ON, OFF = 1, 2

@dataclasses.dataclass
class Record:
    value: object
    rate: float = 2.0

def helper(x, by=1, *, more=0): return x + by + more
def other(x, by=1, *, more=0): return x - by
def scaler(rate): return lambda x: x * rate
def rebind():
    global act
    act = np.negative if act is np.abs else np.abs

number, count, flag, text, act, kind, mode, maybe = 2.0, 1, True, "ab", np.abs, np.dtype("f4"), Mode.ON, None
weights, window, shape, steps, members = np.arange(5.0), slice(1, 3), (5, -1), range(2), {0}
items, pair, settings, rates = [1.0, 2.0], (1, 2), {"a": 1.0, "b": 2.0}, iter([1.0, 2, 3, 4, 5, 6, 7, 8, 9] * 9)
first, second, slotted, box = Model(), Model(), Slotted(), types.SimpleNamespace(rate=1.0, u=np.ones(5))
slotted.rate, closure, partial, bound = 1.0, scaler(2), functools.partial(helper, by=2), first.scale
config = types.ModuleType("config")
config.rate, helper.rate, others, more = 1.0, 1.0, {"a": 5.0}, [3.0]
queue, tally, ordered = collections.deque([1.0], 2), collections.defaultdict(int), collections.OrderedDict(a=1, b=2)
fused = ten.fuse(other)

def caller(x):
    return body(x), x * 2  # a trace ends at its last large operation
"""

# A function's body, and then each change after a `#`.
CASES = table("""
    return x * number # number = 3.0 # number = 3 # number = np.float32(2) # number = 1j # number = weights # del number
    return np.signbit(x * number), x**number # number = 0.0 # number = -0.0 # number = 1.0
    return x.astype("i1") + count # count = 127 # count = 128 # count = True # count = 2**70 # count = -1
    return x.astype("f4") * number # number = 0.1 # number = 1e300 # number = np.nan
    return x.astype(int) ** count # count = 2 # count = 0 # count = -1
    return x[count] * 2, x[count:] + 1, x.sum(count) # count = 0 # count = -1 # count = 99
    x[count] += 1; x[:, count] = x[0, count] # count = 2 # count = -1 # count = 0 # count = 5
    return np.roll(x, count), np.zeros(count) + x.sum(), x.round(count) # count = 2 # count = 0
    for _ in range(count): x = x + 1 # count = 3 # count = 0
    | return x
    return sum([x * n for n in steps]) # steps = range(1, 3) # steps = range(3) # steps = [5, 6]
    return x + 1 if flag else x - 1 # flag = False # flag = 1 # flag = [] # flag = [0] # flag = None # flag = "a"
    return x * 2 if number > 1 and maybe is None else -x # number = 0.5 # number = 2.0; maybe = 0 # number = np.nan
    return x * len(text) + (text == "ab") # text = "cd" # text = "abc"
    return x * 2 if mode is Mode.ON else x * mode.value # mode = Mode.OFF
    return x.astype(kind) * 2 # kind = np.dtype("i2") # kind = "f8" # kind = complex
    return x[window] * 2, (x + 1).reshape(shape) # window = slice(2, 4) # shape = (-1, 7) # window = [1, 2] # window = 1
    return x * weights # weights[0] = 9 # weights = weights[::-1] # weights = np.ones(1) # weights.shape = (1, 1)
    return x * weights # weights.dtype = "i8" # weights = np.ma.masked_less(np.arange(5), 2) # weights = [1] * 5
    return x * weights.sum() + weights[1] # weights[1] = 7 # weights = np.ones(3, int)
    weights[...] += x[0] # weights.flags.writeable = False # weights = np.ones(5, int) # weights = np.ones(5)
    return act(x) + 1 # act = np.negative # act = helper # act = first # act = closure # act = None
    t = act(x) + 1; rebind(); return act(t - 5) # rebind()
    return abs(x) + len(items) # abs = np.negative # len = sum # del abs
    return np.abs(x) # np = types.SimpleNamespace(abs=other)
    return helper(x) # helper.__defaults__ = (5,) # helper.__kwdefaults__["more"] = 2 # helper.__code__ = other.__code__
    return fused(x) + 1 # other.__defaults__ = (3,) # fused = ten.fuse(helper)
    return closure(x) # closure = scaler(3) # closure.__closure__[0].cell_contents = 4 # closure = lambda x: -x
    return partial(x) # partial.keywords["by"] = 3 # partial = functools.partial(other, more=1)
    return bound(x) # number = 5.0 # bound = first.shift # bound = second.__call__
    return x * config.rate + helper.rate # config.rate = 2.0 # helper.rate = 3.0 # del config.rate
    return x * first.rate # Base.rate = 2.0 # Model.rate = 3.0 # first.rate = 4.0 # del first.rate # first = box
    return x * first.rate # first.rate = 4.0 # Model.rate = property(lambda self: 7.0)
    return x * first.rate # Model.rate = property(lambda self: 7.0 + count) # count = 2
    return x * first.rate # Model.__getattribute__ = lambda self, name: 9.0
    return x * Model.rate + Model.own() # Base.rate = 2.0 # Model.rate = 3.0
    return x * first.level # first.rate = 5.0 # Model.level = 3.0 # first.__class__ = Base
    return first.scale(x) # number = 3.0 # Model.scale = lambda self, x: -x # first.scale = helper
    return first.shift(x) # Base.shift = staticmethod(other) # Base.shift = lambda self, x: x * 5
    return first(x) # Base.scale = lambda self, x: -x # Model.__call__ = lambda self, x: x + 5
    return x * getattr(first, "gain", 2) # first.gain = 3 # del first.gain # Base.__getattr__ = lambda self, name: 4
    return x * slotted.rate # slotted.rate = 2.0 # del slotted.rate
    first.u = x + 1 # Model.u = property(lambda self: 0, lambda self, u: items.append(u))
    first.u = x + 1 # Model.__setattr__ = lambda self, name, u: items.append(u)
    first.rate = x + 1; return second.rate * x # second = first
    first.rate += 1; second.rate += 1; return x * first.rate # second = first # second = Model()
    Base.calls += 1; box.rate += 1; settings["a"] += 1; return x * 2 # Base.calls = 10
    global count; count += 1; return x * count # count = 50
    return Record(x + 1) # Record.__init__.__defaults__ = (3.0,)
    return Model()(x) # Model.__init__ = lambda self: setattr(self, "rate", 8.0)
    return x * items[-1] + sum(items) # items[0] = 5.0 # items.append(3) # items = (1, 2) # items = []
    items.append(x.sum()); return x * len(more) # more = items
    items[0] = x + 1; return x * more[0] # more = items
    a, b = pair; return x * a + b # pair = (3, 4) # pair = [5, 6.0] # pair = (1, 2, 3)
    return x * settings.get("c", 2) + len(settings) # settings["c"] = 3 # settings.clear()
    return [x * v for v in settings.values()] # settings["a"] = settings.pop("a") # settings["c"] = 0
    settings["a"] = x + 1; return x * others["a"] # others = settings
    box.rate += 1; return x * others.get("rate", 2) # others = vars(box)
    return [x * v for v in ordered.values()] # ordered.move_to_end("a")
    tally["a"] += 1; return x * tally["a"] + tally["b"] # tally.clear()
    queue.append(x.sum()); return x * queue[0] # queue = collections.deque([1.0], 1) # queue = [2.0]
    return x * len(members) + (1 in members) # members.add(1) # members = frozenset()
    return x * next(rates) # next(rates)
    return x * isinstance(maybe, float | int) # maybe = 1 # maybe = "a"
    return x * (1 / number) # number = 0.0 # number = np.float64(0) # number = 4.0
    return x * number**0.5 # number = 4.0 # number = -4.0
    return x / number # number = 0.0 # np.seterr(all="ignore") # np.seterr(divide="raise") # np.seterr(all="warn")
    return x * 1e-300 * number # number = 1e-300 # np.seterr(under="warn") # np.seterr(under="raise")
""")


def history(text, decorate):
    body = "".join([f"    {line.split(' # ')[0]}\n" for line in text.splitlines()])
    module, seen = module_of(f"{SURROUNDINGS}\ndef body(x):\n{body}"), []
    function = decorate(module.caller)
    with np.errstate():
        for change in ["", *text.splitlines()[0].split(" # ")[1:]]:
            exec(change, vars(module))
            for _ in range(2):
                state = [vars(module).get(name) for name in ("weights", "items", "settings", "box", "queue", "tally")]
                facts = outcome(function, [numbers(7, 5)], watched=[*state, module.Base.calls, module.count])
                facts["warnings"] = [(*each[:2], "", each[3]) for each in facts["warnings"]]
                seen.append((change, facts))
    return seen


@pytest.mark.parametrize("decorate", [ten.fuse, ten.skeleton])
@pytest.mark.parametrize("text", CASES)
def test_a_change_in_the_surroundings(text, decorate, tiny):
    for (change, expected), (_, got) in zip(history(text, lambda body: body), history(text, decorate), strict=True):
        if decorate is ten.skeleton and got.get("error", [None])[0] is ten.TraceError and "next(" in text:
            break
        print("after:", change)
        assert_same(got, expected)


def step(a, b, rate):
    before = b * rate
    a[1:] += b[:-1]
    return before, a - b


@pytest.mark.parametrize("decorate", [ten.fuse, ten.skeleton])
def test_arguments_that_change_in_kind(decorate, tiny):
    def read_only():
        (array := numbers(7, 7)).flags.writeable = False
        return array

    makers = [
        lambda: [numbers(7, 7), numbers(7, 7, seed=1), 2.0],
        lambda: [(a := numbers(7, 7)), a, 2.0],
        lambda: [(a := numbers(7, 7)), a[:], 2.0],
        lambda: [(a := numbers(8, 7))[1:], a[:-1], 2.0],
        lambda: [(a := numbers(14, 7))[7:], a[:7], 2.0],
        lambda: [(a := numbers(7, 7)), a.T, 3],
        lambda: [read_only(), numbers(7, 7), 2.0],
        lambda: [numbers(7, 7, dtype="i8"), numbers(7, 7), 2.0],
        *[lambda store=STORAGE[name]: [store(numbers(7, 7)), numbers(7, 7), 2.0] for name in STORAGE],
    ]
    check(step, *makers, *makers[:3], wrap=decorate)


def test_more_shapes_than_a_site_remembers(tiny):
    check(lambda x: x[1:] - x[:-1], *[lambda size=size: [numbers(size)] for size in [*range(33, 50), 33, 49]])
