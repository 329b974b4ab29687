"""The kinds of node. Each is a `Kind`: the type of its details, its cost, and its meaning in NumPy.

Each later stage has one table with a row for every kind in `COMPUTED`, and a test checks that none is missing.
"""

from tenfold._graph.kinds.contractions import CONTRACT as CONTRACT
from tenfold._graph.kinds.indexed import CHECK as CHECK, GATHER as GATHER, SCATTER as SCATTER, TOP as TOP
from tenfold._graph.kinds.leaves import INPUT as INPUT, IOTA as IOTA, LITERAL as LITERAL, SLOT as SLOT, TILED as TILED
from tenfold._graph.kinds.library import LIBRARY as LIBRARY
from tenfold._graph.kinds.maps import MAP as MAP
from tenfold._graph.kinds.moves import CONCAT as CONCAT, UPDATE as UPDATE, VIEW as VIEW
from tenfold._graph.kinds.reductions import REDUCE as REDUCE, SCAN as SCAN
from tenfold._graph.node import Kind

KINDS: dict[str, Kind] = {each.name: each for each in list(globals().values()) if isinstance(each, Kind)}
COMPUTED = frozenset(KINDS.values()) - {INPUT, LITERAL, SLOT, TILED}
