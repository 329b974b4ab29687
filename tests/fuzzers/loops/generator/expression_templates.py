"""The templates of expressions, and the notation that all templates use."""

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
# Other words, such as {nonzero}, call the method `ExpressionWriter.write_nonzero`.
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
