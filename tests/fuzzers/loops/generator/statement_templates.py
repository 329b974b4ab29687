"""The templates of statements, in the notation of `expression_templates.py`."""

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
        f   0 {cell}.value = {cell}.value
        f   0 {cell}.value {|+}= {2000|-1|float({f})}
        f   0 {sink}.append({cell}.value)
        f   0 if {b}: {vars(cells[0])|vars(cells[1]).update({ 0: 0 })|setattr(cells[0], '__dict__', dict(value=3.5))}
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
