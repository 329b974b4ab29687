"""Write small random programs with loops, for `loop_fuzz.py` to run with and without `fuse`.

Generation works backwards from a type: asked for a float vector of length n, the writer fills in a template, takes
a view of a variable, or declares a new input. So most programs run to their end, and every input is used. A type is
a kind and a symbolic shape. Exact dtypes, lengths and layouts are left to each call, which can therefore vary them.

Every program ends, and soon: a `while` counts its turns, recursion counts its depth, no loop runs over a list that
grows, and a product of Python integers that may feed itself is reduced by a modulus.
"""

import functools
import math
import random
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# Comments that mark statements which the shrinker must respect.
COUNTS = "  # counts"  # without it, the loop might not end
FILLS = "  # fills"  # without it, the array made on the line before would hold arbitrary bits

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

# Templates, by feature group. A row has the kinds it can give, the ranks (+ is any but 0, * is any), and the text.
#
#   {a|b}        one of the alternatives
#   {f}  {f:xd}  a float scalar, a float array. The kind k is the row's own, K is no wider, r is real, n is any.
#   :xy  :*  :~  the row's own axes, its whole shape, or anything that broadcasts to that
#   :de  :D  :3  axes chosen once for the row, a whole (unsliced) one, a constant one
#   {!f} {=f}    a variable, element, view or literal; one that can be written
#   {&f:*}       a subscript, to assign to
#   {#x} {@D}    the length of an axis, an index into it
#   {p:x}        an array of indices into the axis D
#   {%k}         a dtype
#   {=k/1}       the same text wherever it appears in the row
#
# Other words, such as {nonzero}, call the method `Writer.write_nonzero`.
EXPRESSIONS = {
    "core": """
        ifc 0 ({k} {+|-} {K})
        ifc 0 ({K} {+|-} {k})
        fc  0 ({k} * {K})
        fc  0 ({k} {+|-|*} {k})
        fc  0 ({k} / {nonzero})
        f   0 ({r} / {nonzero})
        if  0 ({k} {//|%} {divisor})
        i   0 ({i} * {literal})
        i   0 {product}
        ifc 0 ({-|-|+}{k})
        fc  0 ({k} ** {2|2|3})
        b   0 ({r} {<|<=|>|>=|==|!=} {r})
        b   0 ({!r} {<|>} {!r})
    """,
    "control": """
        bifc 0 ({k} if {b} else {k})
        bifc 0 ({k} {and|or} {k})
        b    0 (not {n})
        b    0 ({r} {<|<=|!=} {r} {<|<=|==} {r})
        b    0 ({i} % 2 == {0|1})
    """,
    "integers": """
        bi 0 ({k} {&|^} {K})
        bi 0 ({k} | {K})
        i  0 ({i} {<<|>>} {1|3|7|31|62|63|64})
        i  0 ({i} {<<|>>} ({i} % 70))
        i  0 (~{i})
        i  0 ({i} {//|%} {i})
        i  0 ({2|3|(-2)} ** ({i} % 70))
        i  0 (int({i}) * {6364136223846793005|2654435761} % 2 ** {32|63|64})
        i  0 int({i}).{bit_length|bit_count}()
        i  0 {product}
        f  0 ({i} / {nonzero})
        f  0 ({nonzero} ** -{1|2})
        i  + ({k:*} {&|^|+} {K:~})
        i  + ({i:*} {<<|>>} {1|5|70})
        i  + (~{i:*})
    """,
    "dtypes": """
        bif 0 {%k}({!k})
        fc  0 {%k}({r})
        ifc 0 ({k} {+|-} {%K}({1|2|3|100}))
        ifc 0 ({%k}({2|3|100}) * {K})
        ifc 0 ({k} + {b})
    """,
    "complex": """
        f 0 {c}.{real|imag}
        f 0 abs({c})
        c 0 complex({r}, {r})
        c 0 {c}.conjugate()
        c 0 ({c} {*|/} {c})
        c 0 ({c} ** {0.5|-1|1j})
        b 0 ({c} {==|!=} {n})
        c 0 cmath.{sqrt|exp|log|sin|cos|tanh|atan|acosh}({n})
        f 0 cmath.phase({c})
        f 0 cmath.polar({c})[{0|1}]
        c 0 cmath.rect({r}, {r})
        b 0 cmath.{isnan|isinf|isfinite}({c})
        f + {c:*}.{real|imag}
        f + np.{abs|angle}({c:*})
        c + {c:*}.conj()
    """,
    "math": """
        f 0 math.{sin|cos|tan|atan|tanh|asinh|erf|erfc|fabs|cbrt|degrees|radians}({r})
        f 0 math.{exp|expm1|exp2|sinh|cosh}({!r})
        f 0 math.{sqrt|log1p}(abs({r}))
        f 0 math.{log|log2|log10|acosh|lgamma|gamma}(abs({!f}) + 1)
        f 0 math.{atan2|hypot|copysign|nextafter}({r}, {r})
        f 0 math.{fmod|remainder}({r}, {nonzero})
        f 0 math.{pow|ldexp}({r}, {2|3})
        f 0 math.{modf|frexp}({r})[0]
        f 0 (math.{pi|e|tau} * {r})
        f 0 (abs({f}) ** {0.5|1.5|0.25})
        i 0 math.{floor|ceil}({r})
        i 0 math.trunc(float({f}))
        i 0 math.gcd({i}, {i})
        i 0 math.{isqrt|factorial}({i} % 23)
        b 0 math.{isnan|isinf|isfinite}({r})
        b 0 math.isclose({r}, {r})
    """,
    "builtins": """
        if 0 abs({k})
        if 0 {min|max}({k}, {k})
        if 0 {min|max}({k}, {k}, {k})
        if 0 {min|max|sum}({!k:D})
        i  0 {int|round}({r})
        i  0 int({b})
        f  0 float({r})
        f  0 round({f}, {0|1|2|-1})
        b  0 bool({n})
        b  0 isinstance({n}, {int|float|np.floating|np.integer})
        c  0 complex({n})
        if 0 divmod({k}, {divisor})[{0|1}]
        f  0 pow({f}, {2|3})
        i  0 pow(int({i}), {2|5|65537}, {7|1000003|2 ** 61 - 1})
        i  0 len({!n:d})
        i  0 {!n:de}.{size|ndim|shape[0]|shape[-1]}
    """,
    "ufuncs": """
        fc  * np.{sin|cos|tan|tanh|exp|expm1|sqrt|log|log1p|log2|arctan|arcsinh|square|reciprocal|rint}({k:*})
        f   * np.{floor|ceil|trunc|cbrt|fabs|log10|arccos|sinh|exp2}({f:*})
        f   * np.{sqrt|exp|sin}({!i:*})
        if  * np.{abs|sign|negative|positive}({k:*})
        ifc * np.{add|subtract}({k:*}, {K:~})
        fc  * np.{multiply|divide|power}({k:*}, {K:~})
        if  * np.{minimum|maximum|fmin|fmax|floor_divide|remainder|fmod}({k:*}, {K:~})
        f   * np.{arctan2|hypot|copysign|logaddexp|heaviside}({f:*}, {f:~})
        b   * np.{isnan|isinf|isfinite|signbit}({f:*})
        b   * np.{less|greater_equal|equal|logical_and|logical_or|logical_xor}({r:*}, {r:~})
        b   * np.logical_not({n:*})
    """,
    "arrays": """
        ifc + ({k:*} {+|-|*} {K:~})
        ifc + ({K:~} {+|-|*} {k:*})
        ifc + ({k:*} {+|-|*} {k:*})
        fc  + ({k:*} / {K:~})
        if  + ({k:*} {//|%} {K:~})
        fc  + ({k:*} ** {2|3|0.5|-1})
        i   + ({k:*} ** {2|3})
        ifc + (-{k:*})
        if  + abs({k:*})
        b   + ({r:*} {<|<=|>|>=|==|!=} {r:~})
        b   + ({b:*} {&|^} {b:~})
        b   + ({b:*} | ~{b:*})
    """,
    "shapes": """
        bifc + np.flip({k:*}{|, 0|, axis=-1})
        bifc 1 {k:x}.{ravel()|flatten()|reshape(-1)|T}
        bifc 1 {k:x1}.{ravel()|reshape(-1)|squeeze(1)}
        bifc 2 {k:yx}.{T|T|transpose()|swapaxes(0, 1)}
        bifc 2 {k:yx}.reshape({#x}, {#y})
        bifc + {k:*}.ravel().reshape({#*})
        bifc + {k:*}.copy({|'F'|order='K'})
        bifc 0 {k:DD}.{ravel()|reshape(-1)|flat}[{@D}]
        bifc 1 {k:xx}.diagonal().copy()
    """,
    "broadcasting": """
        ifc 2 ({k:x1} {+|-|*} {K:y})
        ifc 2 ({k:1y} {+|-|*} {K:x1})
        ifc + ({k:*} {+|*} {K:~})
        ifc 2 np.{add|subtract}.outer({k:x}, {K:y})
    """,
    "selection": """
        bifc + np.where({b:*}, {k:~}, {k:~})
        fc   + np.where({b:*}, {k:*}, {K:~})
        if   * np.clip({k:*}, {0|1|None}, {2|3})
        if   + {k:*}.clip({k:~}, {k:~})
        if   * np.{minimum|maximum}({k:*}, {K:~})
        bifc + {r:*}.astype({%k})
        bifc + {k:*}.astype({%k}, copy=False)
    """,
    "reductions": """
        ifc 0 {k:d}.{sum|sum|prod}()
        ifc 0 np.{sum|prod}({k:de})
        if  0 {k:D}.{min|max}()
        if  0 np.{min|max}({k:DD})
        fc  0 {k:d}.mean()
        f   0 np.{mean|mean|std|var}({r:de})
        b   0 {n:d}.{any|all}()
        b   0 np.{any|all}({b:de})
        i   0 np.{argmin|argmax}({r:D})
        i   0 {b:d}.sum()
        i   0 np.count_nonzero({n:d})
        ifc 1 {k:xd}.{sum|prod}(axis={1|-1})
        ifc 1 np.sum({k:dx}, {0|axis=0})
        ifc 1 {k:dxe}.sum(axis=(0, 2))
        if  1 {k:Dx}.{min|max}(axis=0)
        fc  1 np.mean({k:xd}, axis=1)
        b   1 {b:xd}.{any|all}(axis=1)
        i   1 {r:xD}.{argmin|argmax}(axis=1)
        ifc 1 np.cumsum({k:x})
        ifc 2 {k:xdy}.sum(axis=1)
        f   + ({f:*} - {f:*}.{sum|mean|max}(axis={0|-1}, keepdims=True))
    """,
    "products": """
        ifc 0 ({k:d} @ {K:d})
        ifc 0 np.{dot|dot|vdot|inner}({k:d}, {K:d})
        ifc 0 {k:d}.dot({k:d})
        ifc 1 ({k:xd} @ {K:d})
        ifc 1 ({k:d} @ {K:dx})
        ifc 1 np.{dot|matmul}({k:xd}, {k:d})
        ifc 2 ({k:xd} @ {K:dy})
        ifc 2 np.dot({k:xd}, {k:dy})
        ifc 2 np.outer({k:x}, {K:y})
        ifc 3 ({k:*} @ {k:zz})
        ifc 0 np.cross({k:3}, {K:3})[{0|1|2}]
        ifc 0 np.trace({k:DD})
    """,
    "linalg": """
        f  0 np.linalg.norm({n:d}{||, 1|, np.inf})
        f  0 np.linalg.norm({n:de})
        fc 0 np.linalg.det({k:DD})
        f  1 np.linalg.norm({f:xd}, axis=1)
        fc 1 np.linalg.solve({!k:xx}, {k:x})
        fc 1 np.linalg.solve({k:xx} + 9 * np.eye({#x}), {k:x})
        fc 2 (np.linalg.inv({!k:xx}) @ {k:xy})
    """,
    "gathers": """
        bifc + {!k:D}[{p:*}]
        bifc 2 {!k:Dy}[{p:x}]
        bifc 2 {!k:xD}[:, {p:y}]
        bifc 1 {!k:DD}[{p:x}, {p:x}]
        bifc 1 np.take({!k:D}, {p:x})
        bifc 0 {!k:D}[{p}]
        ifc  0 {!k:d}[{b:d}].sum()
        i    0 len({!n:de}[{b:d}])
    """,
    "creation": """
        bifc + np.{zeros|ones}({#*}, {|dtype=}{%k})
        f    + np.{zeros|ones}({#*}{||, order='F'})
        fc   + np.full({#*}, {k})
        bi   + np.full({#*}, {k}, {%k})
        bifc + np.{zeros_like|ones_like|copy|array|asarray|ascontiguousarray}({k:*})
        bifc + np.full_like({k:*}, {k})
        bifc + {k:*}.copy()
        f    2 np.eye({#x}, {#y})
        i    1 np.arange({#x})
        f    1 np.linspace({r}, {r}, {#x})
        ifc  1 np.arange({#x}, dtype={%k})
        bifc + {display}
        bifc + {display}
        bifc 1 np.{hstack|concatenate}(({k:x}[{1:|:-1}], {k:x}[:1]))
        bifc 2 np.{vstack|concatenate}([{k:xy}[1:], {k:xy}[:1]])
    """,
    "comprehensions": """
        ifc 0 sum({terms})
        ifc 0 sum([{terms}], {literal})
        if  0 max([{terms}], default={literal})
        b   0 {any|all}({terms})
        bifc + {comprehension}
    """,
    "tuples": """
        bifc 0 ({k}, {k})[{0|1|-1}]
        bifc 0 {tuple}[{@D}]
        b    0 (({r}, {r}) {<|==} ({r}, {r}))
        b    0 ({i} {in|not in} (0, 2, {i}))
    """,
    "lists": """
        bifc 0 {list}[{@D}]
        ifc  0 sum({list}, {literal})
        i    0 len({sink})
    """,
    "random": """
        f 0 {np.random.random|np.random.rand|np.random.randn|random.random}()
        f 0 {np.random.uniform|np.random.normal|random.uniform|random.gauss}({0|-1.0}, {1|2.5})
        f 0 {rng}.{random|standard_normal|normal|exponential|uniform}()
        f 0 {rng}.random(dtype=np.float32)
        f 0 {rng}.normal({r}, abs({!r}))
        f 0 {np.random.exponential|random.expovariate}(2.0)
        i 0 {np.random.randint|random.randint|random.randrange}({0|-5}, {3|100})
        i 0 {rng}.{integers|poisson}({2|10|1000})
        b 0 ({random|np.random}.random() < 0.5)
        if 0 {random|np.random}.choice({!k:D})
        f + np.random.{random|standard_normal}({#*})
        f + {rng}.{random|normal}(size={#*})
        i + {rng}.integers(0, 9, {#*})
        i 1 np.random.permutation({#x})
    """,
    "helpers": """
        bifc * {call}
    """,
    "outside": """
        fc 0 {box}.scaled({k})
        f  0 {box}.double
    """,
    "python": """
        bifc 0 { 'p': {k}, 'q': {k} }['{p|q}']
        if   0 sorted([{k}, {k}, {k}])[{0|1|-1}]
        if   0 sorted({!k:D}, key=lambda item: -item)[0]
        ifc  * (lambda item: item + {K})({k:*})
        i    0 len(str({n}))
        i    0 len(f"{ {!r} }")
        f    0 float('%.3g' % {f})
        b    0 ('1' in repr({r}))
        if   1 np.sort({k:x})
    """,
    "objects": """
        ifc  * {Cell|Slotted|Heir}({k:*}).{value|twice|scaled(2)|scaled(by=3)}
        fc   * (Cell({k:*}) {+|-|*} {Cell|Heir}({K})).value
        fc   * ({2|0.5} * -Cell({k:*})).value
        fc   * {cell}{.scaled|}({k:*})
        fc   * ({cell}.{value|twice} + {k:*})
        fc   * Heir({k:*})[{0|1}]
        fc   * steps[({@D}) % 4]({k:*})
        fc   * relay({cell}.scaled, {|by=}{k:*})
        fc   * relay(np.add, *({k:*}, {K}))
        fc   * options({k:*}{|, shift=2|, shift=0.5, other=1})
        fc   * {cell}.scaled(**{ 'by': {k:*} })
        fc   * weights['{p|q}'].scaled({k:*})
        bifc * dict(p=0, **{ 'q': {k:*} })['q']
        b    0 isinstance({cell}, {Cell|Heir|(Slotted, int)})
        b    0 ({cell} {is|is not} {cell})
        b    0 (type({n}) is {int|float|np.float64})
        fc   0 sum([each.scaled({k}) for each in cells])
        fc   0 sum(a.value * step({k}) for a, step in zip(cells, steps))
        f    0 {min|max}(each.grow() + {f} for each in cells)
        b    0 {any|all}(each.grow() > {r} for each in cells if each is not {cell})
    """,
    "sequences": """
        ifc  0 np.{sum|prod}([{terms}])
        ifc  0 np.sum(np.{abs|square}([{terms}]))
        ifc  0 np.{sum|mean}({list})
        if   0 {min|max|np.max}({list})
        if   0 {min|max}([{literal}] + [{terms}])
        fc   0 ({list} {+|-|/|*} {k:D}).sum()
        fc   0 np.sum({list} {-|+|/} np.float64({f}))
        ifc  0 np.dot({list}, {k:D})
        bifc + np.{array|asarray|atleast_1d}([each for each in {k:*}])
        bifc + np.array([each for each in {k:*}], {%k})
        bifc 1 {!k:D}[[int(each) for each in {p:x}]]
        bifc 1 {!k:xD}[range({#x}), {p:x}]
        ifc  0 {!k:de}[tuple([slice({|1, |-2, }{None|2|-1}), slice(None, None, {None|-1|2})])].sum()
        ifc  0 np.{sum|prod|max|any}({k})
        bifc 0 {!k:DD}[tuple([{@D}, {@D}])]
        bifc 0 {!k:DD}[tuple([{@D}]) + ({@D},)]
        b    0 (tuple([{@D}, 1]) {==|!=} ({@D}, 1))
        ifc  0 { 'p': {k} }.get('{p|q}', {k})
        b    0 '{ 0 }'.replace(' ', '').format({r}).upper().{startswith|endswith}('1')
        ifc  0 sum({list}[{1:|::2|:-1}], {literal})
    """,
    "arranging": """
        bifc 2 np.stack([{k:y}, {k:y}]{|, axis=0})[[0] * {#x}]
        bifc 2 np.tile({k:y}, ({#x}, 1))
        bifc 1 np.tile({k:x}, 2)[{#x}:]
        bifc 1 np.append({k:x}[1:], {k:x}[:1])
        bifc 1 np.diag({k:xx}).copy()
        ifc  1 (np.diag({k:x}) @ {k:x})
        ifc  0 np.{diff|cumsum|cumprod}({k:de}{|, axis=0|, axis=1}).sum()
        if   + np.{cumsum|cumprod}({k:*}, axis={0|-1})
        bifc + np.expand_dims({k:*}, 0)[0]
        bifc + np.repeat({k:*}, 1, axis={0|-1})
        bifc + copy.{copy|deepcopy}({k:*})
        f    * np.round({f:*}{|, 1|, 3})
        f    0 np.linalg.norm({f:de}, 'fro')
        ifc  * (np.{array|asarray}({!k}) {+|-|*} {K:*})
        f    0 {float|np.exp}(np.where({b}, {f}, 1.5))
        b    0 (np.array({!r}) {<|==} {r})
        f    + {f:*}.clip({min|max}={r})
        if   + np.sort({k:*}{|, axis=0})
        i    0 np.flatnonzero({n:de}).sum()
        if   0 np.bincount({p:d} % 3{|, minlength=4|, np.ones(3)}).max()
        i    + np.argsort({r:*}, kind='stable')
        i    1 np.{argmax|argmin}({r:Dx}, axis=0)
        i    2 {r:xDy}.argmax(axis=1)
        f    0 np.linalg.slogdet({f:DD})[{0|1}]
        ifc  1 np.einsum('ij,j->i', {k:xd}, {k:d})
        if   + np.clip({k:*}, {None|-1}, {k:~})
        b    * np.isclose({r:*}, {r:~}{|, atol=0.5|, rtol=0.3})
        b    0 np.allclose({r:d}, {r:d}{|, atol=2})
        f    + np.random.{uniform|normal}({r:~}, {r:~} + 9, {#*})
        f    + {rng}.{uniform|normal}(-9, abs({f:*}) + 1)
        f    + {rng}.exponential(2, size={#*})
        i    + np.random.randint(-2, 9, size={#*})
        i    0 np.random.choice({3|3, p=np.array([0.2, 0.5, 0.3])})
        i    0 {rng}.choice({3|3, p=np.array([0.2, 0.5, 0.3])})
    """,
}

STATEMENTS = {
    "core": """
        bifc 0 {=k} = {k}
        ifc  0 {&k} = {K}
        ifc  0 {&k} = {k}
        ifc  0 {=k} {+|-}= {K}
        ifc  0 {=k} += {k}
        fc   0 {=k} *= {K}
        fc   0 {=k} /= {nonzero}
        if   0 {=k} {//|%}= {divisor}
    """,
    "integers": """
        i 0 {=i} {&|^}= {i}
        i 0 {=i} |= {i}
        i 0 {=i} {<<|>>|*}= {1|3|31}
        i 0 {=i} = {i}
    """,
    "tuples": """
        bifc 0 {=k/1}, {=k/2} = {=k/2}, {=k/1}
        bifc 0 {=k}, {=f} = {k}, {f}
        bifc 0 {=k} = {=k} = {k}
        bifc 0 ({=k}, {=i}), {=f} = ({k}, {i}), {f}
        ifc  0 {=k/1}, {=k/2} = {=k/2}, {=k/1} + {=k/2}
        bifc 0 {=k}, {=k}, {=k} = {!k:3}
        bifc 0 {=k}, *_ = {tuple}
        if   0 {=k}, {=k} = divmod({k}, {divisor})
        bifc + {&k:*/1}, {&k:*/2} = {&k:*/2}, {&k:*/1}
    """,
    "retyping": """
        if 0 {=m} = {k}
        if 0 {=m} {+|-}= {k}
        if 0 {=m} = {k} if {b} else {r}
        if 0 {=m} = {min|max}({=m}, {k})
        if 0 {=m} = {=m} {and|or} {k}
        f  0 {=m} {*|/}= {0.5|2|np.float32(1.5)}
        bf 0 {=m} = {b}
    """,
    "arrays": """
        bifc + {&k:*} = {k:*}
        ifc  + {&k:*} = {k:*}
        ifc  + {&k:*} = {K:~}
        ifc  + {=k:*} {+|-|*}= {K:~}
        ifc  + {=k:*} {+|-}= {k:*}
        fc   + {=k:*} /= {K:~}
    """,
    "aliases": """
        ifc + {=k:*/1}[1:] {|+|*}= {=k:*/1}[:-1]
        ifc + {=k:*/1}[:-1] = {=k:*/1}[1:] + {K}
        ifc + {=k:*/1}[...] {|-}= {=k:*/1}[::-1]
        ifc 1 {=k:DD/1}[...] {|+}= {=k:DD/1}.T
        ifc + {=k:*/1} -= {=k:*/1}[{0|-1|:1}]
        ifc + {&k:*} = {!k:*} + {!k:*}
        ifc 0 {&k} = {&k} + {&k}
    """,
    "shapes": """
        ifc 0 {=k:DD}.{ravel()|reshape(-1)|flat}[{@D}] = {K}
        ifc + np.flip({=k:*})[...] = {k:*}
    """,
    "ufuncs": """
        ifc + np.{add|subtract|multiply}({k:*}, {K:~}, {out=|}{=k:*})
        fc  + np.{sqrt|exp|negative}({k:*}, out={=k:*})
        ifc + np.add({k:*}, {K:~}, out={=k:*}, where={b:*})
    """,
    "products": """
        ifc 1 {&k:3} = np.cross({k:3}, {k:3})
        ifc 1 np.matmul({k:xd}, {k:d}, out={=k:x})
        ifc 0 {=k} -= {!k:d} @ {!k:d}
    """,
    "gathers": """
        ifc + {=k:D}[{p:*}] {|+}= {K:~}
        ifc 2 {=k:Dy}[{p:x}] = {K:~}
        ifc 0 {=k:D}[{p}] += {K}
        ifc + {=k:*}[{b:*}] {|+|*}= {K}
        ifc + {=k:*}[{!b:*/1}] = {!k:*}[{!b:*/1}]
        ifc 1 np.add.at({=k:D}, {p:x}, {k:~})
        ifc + {result} = {!k:*}[{b:*}]
        ifc 1 {result} = np.{nonzero|where|flatnonzero}({b:x})
    """,
    "creation": """
        ifc + {=k:*}.fill({K})
        ifc 1 {result} = np.{hstack|concatenate}(({k:d}, {K:e}))
        ifc 1 {result} = np.{stack|array|column_stack}(({k:d}, {K:d}))
        f   0 {result} = np.array([{n}, {n}])
    """,
    "lists": """
        ifc  0 {sink}.append({k})
        bifc * {sink}.append({k:*})
        ifc  0 {sink}.append(({i}, {k}))
        ifc  0 {list}[{@D}] {|+}= {k}
    """,
    "random": """
        ifc 1 {np.random|random}.shuffle({=k:x})
        f   0 {=f} += {rng}.random() - np.random.random() * random.random()
    """,
    "helpers": """
        ifc * {call}
        ifc 0 {=k} {|+}= {call}
    """,
    "python": """
        ifc 0 print({k}, {i}, file=buffer)
        ifc 0 if {b}: print({k}, file=buffer)
        ifc 0 table[{'p'|'q'|0}] = {k}
        ifc 0 table[{@D}] = table.get(0, 1) + {k}
        if  0 {result} = f"{ {!k} }:{ {!f}:.2f}"
    """,
    "objects": """
        f   0 {cell}.value {|+|*}= float({f})
        f   0 {cell}.grow()
        f   0 cells[({@D}) % 4] = {Cell|Heir|Slotted}({r})
        f   0 weights['{p|q}'] = {cell}
        f   0 weights['p'] {+|*}= Cell({f})
        f   0 if {b}: cells[0].{__class__ = Heir|scaled = abs|value = 2}
        f   0 {result} = { 'p': {f}, 'q': [{i}] }
        f   * {result} = Heir({k:*}).value
    """,
    "sequences": """
        ifc 0 {result} = [{terms}]
        ifc 0 {result} = [({sink}.append({k}), {k})[1] for _ in range(2) for _ in (0, 1)]
        ifc 0 {result} = np.array([{terms}])
        ifc + _gone = {k:*}; {=k:*} += _gone; del _gone
    """,
    "arranging": """
        ifc 1 {result} = np.{stack|column_stack}(({k:d}, {K:d}))
        ifc 1 {result} = np.stack(({k:de}, {K:de}), axis={0|1|-1})
        ifc 1 {result} = np.tile({k:de}, {2|(2, 1)|(1, 1)|(2, 1, 2)})
        ifc 1 {result} = np.{diag|diff|cumsum}({k:d})
        ifc 1 {result} = np.{diag|diff|squeeze}({k:de})
        ifc 1 {result} = np.dot({k:d1}, {K:1e})
        f   0 {result} = np.linalg.slogdet({f:DD})
        f   * np.testing.assert_{allclose|almost_equal|array_almost_equal}({!f:*/1}, {!f:*/1} + {0|1e-9|1e-9|1.45e-7})
    """,
    "faults": """
        ifc 0 {=k} = {!k:D}[{@D} {+ 1|+ 2|- 4|* 2}]
        ifc 0 {=k:D}[{i}] = {k}
        ifc 0 {=k:D}[{@D} + 1] += {k}
        ifc 0 {=k}, {=k:D}[{@D} + 2] = {k}, {k}
        f   0 {=f} = {1|1.5} {/|//|%} ({@D} - {1|2})
        f   0 {=f} = {f} / ({@D} - 1)
        f   0 {=f} = math.{sqrt|log|acos}({1|2} - {@D} {*|+} {r})
        f   0 {=f} = math.exp({@D} * 400)
        f   0 {=f} = 1e200 ** {@D}
        i   0 {=i} = int(1e308 * {@D})
        i   0 {=i} = {i} {<<|**} (1 - {@D})
        i   0 {&i} = 2 ** (62 + {@D})
        i   0 {=i} = np.{int8|uint8}(3) + 100 * {@D}
        if  0 {&k} = {1j|None|'p'|np.nan|np.complex64(1j)} if {b} else 1
        ifc 0 {=k} = {!k:D}[{f}]
        ifc 0 {=k}, {=k} = {!k:d}
        ifc 0 {&k} = {!k:d}
        ifc 0 assert {b}{|, 'not so'}
        ifc 0 if {b}: raise {ValueError|KeyError|StopIteration}({r})
        ifc 0 if {!k:d}: {=k} = {k}
        ifc 0 {=k:D}[{:|:2|1:}] {|+}= {k:d}
        ifc 0 {=k} = {k:d} @ {k:e}
        if  0 {=k} = {!k:D}[{@D} + 1:].{max|argmin|mean}()
        i   0 {=i:d} {+|*|/}= {f}
        ifc 0 {=k:D}[{p:d} + 1] = {k}
        ifc 0 np.broadcast_to({!k:D}, {#D})[{@D}] = {k}
    """,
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

HEADER = "import cmath, copy, io, math, random\nimport numpy as np\nfrom loop_programs import sample\n"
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
HOLE = re.compile(r"\{([^{} ][^{}]*)\}")
VALUE = re.compile(r"([!=&]?)([bifcmkKrnp])(?::([^/]+))?(/\d)?")


class Call(NamedTuple):
    setup: str  # statements that run in the module, may rebind its globals, and leave the tuple `arguments`
    errors: str  # "default", "error" for warnings as errors, or a setting for `np.errstate(all=...)`


class Program(NamedTuple):
    source: str  # a module that defines `entry`
    calls: tuple
    features: tuple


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
STATEMENT_RULES = index_rules(STATEMENTS)


def indent(lines):
    return ["    " + line for line in lines]


def as_tuple(items):
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


@functools.cache
def pool(dtype, edges):
    """Values to cut arrays from, which is much quicker than drawing them."""
    draws, dtype, size = np.random.default_rng(0), np.dtype(dtype), 4096
    if dtype.kind == "b":
        return draws.random(size) < 0.5
    if dtype.kind == "c":
        values, parts = np.empty(size, dtype), pool(np.finfo(dtype).dtype.name, edges)
        values.real, values.imag = parts, parts[::-1]
        return values
    if dtype.kind == "f":
        values, limits = (draws.standard_normal(size) * 2).astype(dtype), np.finfo(dtype)
        special = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.smallest_subnormal]
    else:
        values, limits = draws.integers(0 if dtype.kind == "u" else -6, 12, size).astype(dtype), np.iinfo(dtype)
        special = [0, limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 1]
    if edges:
        values = np.where(draws.random(size) < 0.3, draws.choice(np.array(special, dtype), size), values)
    return values


def sample(dtype, shape, seed, layout="C", edges=False, below=None):
    """Make an input array. With `below`, it holds valid indices into an axis of that length."""
    stored = {"F": shape[::-1], "strided": (*shape[:-1], 2 * shape[-1]), "inner": tuple(n + 2 for n in shape)}
    stored = stored.get(layout, shape)
    values = pool(dtype, edges).take(np.arange(seed, seed + math.prod(stored)).reshape(stored), mode="wrap")
    if below is not None:
        values = np.where(values < -3, values % max(below, 1) - below, values % max(below, 1))
    match layout:
        case "F":
            return values.T
        case "reversed":
            return np.flip(values, seed % len(shape))
        case "strided":
            return values[..., ::2]
        case "inner":
            return values[(slice(1, -1),) * len(shape)]
        case "swapped":
            return values.astype(values.dtype.newbyteorder())
        case "unaligned":
            moved = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(shape)
            moved[...] = values
            return moved
        case "read-only":
            values.flags.writeable = False
    return values


@dataclass
class Row:
    """What the holes of one template share."""

    kind: str
    shape: tuple
    depth: int
    axes: dict = field(default_factory=dict)
    repeated: dict = field(default_factory=dict)


class Writer:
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

    # Expressions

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

    def write_box(self, row):
        if BOX not in self.definitions:
            self.definitions.append(BOX)
            self.changes += ["Box.gain = np.float32(3)", "box.gain = 0.25", "Box.scaled = lambda self, x: -x"]
            self.outside.append(Variable("box", "box", home="global"))
        return "box"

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

    def enter_loop(self, base):
        function = self.function
        function.loops.append(base)
        function.long_loops = max(function.long_loops, function.loops.count("n"))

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

    # Inputs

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
