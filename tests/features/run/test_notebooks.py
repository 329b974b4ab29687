"""`%load_ext tenfold`, in a real Jupyter kernel."""

import pytest
from jupyter_client.manager import start_new_kernel


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell, and gives all that it shows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder := tmp_path_factory.mktemp("notebook")))
        manager, client = start_new_kernel(kernel_name="python3", cwd=folder)

    def run(source):
        shown = []

        def show(message):
            content = message["content"]
            shown.extend([content.get("text", ""), content.get("data", {}).get("text/plain", "")])
            shown.extend(content.get("traceback", ()))

        client.execute_interactive(source, output_hook=show, timeout=120)
        return "".join(shown).strip()

    run("import numpy as np\ndef earlier():\n    return shared")
    assert run("%load_ext tenfold") == ""
    run("import tenfold as ten\nten.configure(compile='always')")
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_cells_loop_is_compiled_and_leaves_its_variables(cell):
    cell("x, total = np.arange(10.0), 0")
    source = "with ten.profile() as p:\n    for i in range(1001):\n        last = x[i % 10]\n        total += last"
    assert cell(source) == ""
    assert cell("p.regions, i, float(last), float(total)") == "(1, 1000, 0.0, 4500.0)"


def test_functions_and_classes_of_other_cells_are_compiled(cell):
    cell("class Rod:\n    def step(self):\n        self.u[1:] = self.u[:-1] * 0.5 + 1")
    source = "rod = Rod()\nrod.u = np.ones(10_001)\nwith ten.profile() as p:\n    rod.step()\np.launches > 0, rod.u[1]"
    assert cell(source) == "(True, np.float64(1.5))"


def test_functions_of_any_cell_see_a_loops_variables(cell):
    cell("def later():\n    return also")
    assert cell("for shared in range(99):\n    also = shared + 1\n    seen = earlier() + later()\nseen") == "197"


def test_an_error_shows_the_cells_line_and_keeps_the_variables(cell):
    shown = cell("y = np.zeros(5)\nfor k in range(9):\n    y[k] = k")
    assert "IndexError" in shown and "tenfold" not in shown and "----> " in shown
    assert cell("k, y.tolist()") == "(5, [0.0, 1.0, 2.0, 3.0, 4.0])"


def test_magics_and_await_work_in_a_loop(cell):
    assert cell("for n in range(2):\n    !echo {n}").split() == ["0", "1"]
    assert cell("import asyncio\nfor n in range(2):\n    await asyncio.sleep(0)\nn") == "1"


def test_a_timed_cell_is_compiled(cell):
    cell("%%time\nwith ten.profile() as p:\n    for i in range(1001):\n        last = i * 2")
    assert cell("p.regions, last") == "(1, 2000)"


def test_unloading_stops_it(cell):
    cell("%unload_ext tenfold")
    assert cell("with ten.profile() as p:\n    for i in range(1001):\n        last = i\np.regions") == "0"
