"""`tenfold run --profile`. Each script spins until a deadline, so that its one line is sampled on any machine."""

import signal
import subprocess
import sys
import textwrap
from html.parser import HTMLParser

import pytest

from tenfold._features.reports import callees
from tenfold._features.reports.advice import advice_for
from tests.support.platforms import IS_WINDOWS, posix_only

SPIN = "import time\nend = time.time() + 0.1\nwhile time.time() < end: pass\n"


def run(folder, source, option="--profile", name="script.py"):
    (folder / name).write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "tenfold", "run", option, name]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)


def test_each_way_of_running_is_told_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOLD_COMPILE", "always")
    source = """\
        import time
        import numpy as np
        def relax(u):
            for _ in range(500):
                for i in range(1, len(u)):
                    u[i] = 0.5 * (u[i] + u[i - 1])
        def smooth(a):
            return np.exp(-a * a) + 1
        def count():
            for i in range(100_000):
                yield i
        def repeat(function, *arguments):
            locals(), function(*arguments), function(*arguments)
            end = time.time() + 0.4
            while time.time() < end:
                function(*arguments)
        repeat(relax, np.ones(2000))
        repeat(smooth, np.ones(1_000_000))
        repeat(lambda: sum(count()))
        repeat(np.linalg.inv, np.eye(300))
    """
    result = run(tmp_path, source, "--profile=report.html")
    assert (result.returncode, result.stdout) == (0, "")
    assert max(map(len, result.stderr.splitlines()[:-1])) <= 100
    page = (tmp_path / "report.html").read_text()
    assert 'id="file0-6" class="native' in page and 'id="file0-8" class="fused' in page
    for words in ("is compiled", "fused into kernels", "it is a generator", "Nothing: this is LAPACK"):
        assert words in page


@pytest.mark.parametrize(("call", "words"), [("np.median(a[0])", "numpy.median"), ("np.linalg.eigh(a)", "LAPACK")])
def test_a_routine_that_may_be_spread_over_cores_is_numpys_time(tmp_path, monkeypatch, call, words):
    monkeypatch.setenv("TENFOLD_COMPILE", "always")
    source = f"""\
        import time
        import numpy as np
        def repeat(a, seconds):
            end = time.time() + seconds
            while time.time() < end:
                {call}
        repeat(np.eye(100), 0.01), repeat(np.eye(100), 1)
    """
    table = run(tmp_path, source).stderr
    assert words in table and "fused into kernels" not in table


def test_a_reader_of_bytecode_is_named_as_the_reason(tmp_path):
    (tmp_path / "numba.py").write_text("")
    table = run(tmp_path, f"import numpy, numba\ndef work():\n{textwrap.indent(SPIN, ' ')}work()").stderr
    assert "since numba is imported" in table and "@tenfold.fuse" in table


@pytest.mark.skipif(sys.platform != "linux", reason="--check needs Linux")
def test_the_time_of_checking_is_not_charged_to_the_program(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOLD_COMPILE", "always")
    (tmp_path / "script.py").write_text("import numpy\ntotal = 0.0\nfor i in range(5_000_000): total += i**0.5")
    command = [sys.executable, "-m", "tenfold", "run", "--profile", "--check", "script.py"]
    table = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True).stderr
    assert "1 of 1 compiled" in table and "Python     script.py:3" not in table


def test_an_import_inside_a_library_counts_as_importing(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/lazy.py").write_text("def __getattr__(name):\n    import slow")
    (tmp_path / "site-packages/slow.py").write_text("import time; time.sleep(0.2)")
    source = "import os, sys; sys.path.append(os.path.abspath('site-packages')); import lazy\nlazy.anything"
    assert "importing  script.py:2" in run(tmp_path, source).stderr


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ("raise SystemExit(3)", 3, ""),
        ("1 / 0", 1, "ZeroDivisionError"),
        (
            "import signal; signal.raise_signal(signal.SIGINT)",
            0xC000013A if IS_WINDOWS else -signal.SIGINT,
            "KeyboardInterrupt",
        ),
    ],
)
def test_the_table_comes_last_however_the_program_ends(tmp_path, ending, code, words):
    result = run(tmp_path, SPIN + ending)
    before, _, table = result.stderr.partition("tenfold profile of")
    assert result.returncode == code and words in before and "tenfold" not in before.replace(str(tmp_path), "")
    assert "script.py:3" in table and "does not import NumPy" in table


@posix_only
def test_only_the_main_process_reports_and_the_program_sees_nothing(tmp_path):
    source = """
import os, sys, threading
assert threading.active_count() == 1 and "numpy" not in sys.modules
if not os.fork():
    sys.exit()
os.wait()
"""
    result = run(tmp_path, SPIN + source)
    assert result.returncode == 0 and result.stderr.count("tenfold profile of") == 1


def test_a_thread_is_charged_and_not_the_one_that_waits_for_it(tmp_path):
    source = f"import threading\ndef work():\n{textwrap.indent(SPIN, ' ')}t = threading.Thread(target=work)\nt.start()"
    assert "script.py:5" in run(tmp_path, source + "\nt.join()").stderr


@pytest.mark.parametrize("path", ["script.py", "missing/report.html", "."])
def test_a_bad_path_is_refused_before_the_program_runs(tmp_path, path):
    result = run(tmp_path, "print('ran')", f"--profile={path}")
    assert (result.returncode, result.stdout) == (2, "") and "cannot write its report" in result.stderr
    assert (tmp_path / "script.py").read_text() == "print('ran')"


@pytest.mark.skipif(IS_WINDOWS, reason="a file cannot have such a name")
def test_the_page_holds_the_users_words_as_text(tmp_path):
    words = "</script></td><img src=x onerror=alert(1)>&amp;"
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "report.html").write_text("<!DOCTYPE html>an earlier report")
    source = f"import os; os.chdir('elsewhere')\n{SPIN.rstrip()}  # {words} \x1b[2J\n"
    result = run(tmp_path, source, "--profile=report.html", name="<i>a&b.py")
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert tags.isdisjoint({"script", "img", "i", "link"}) and "\x1b" not in result.stderr
    assert words in "".join(texts) and "<i>a&b.py" in texts


@pytest.mark.parametrize(
    ("callee", "advice"),
    [
        ("sklearn.cluster._kmeans:KMeans.fit", "--include sklearn"),
        ("numpy.linalg._linalg:solve", "LAPACK"),
        ("numpy.lib._npyio_impl:savetxt", "np.save"),
        ("matplotlib.pyplot:savefig", "Draw less"),
        ("multiprocessing.pool:Pool.map", "main process"),
    ],
)
def test_advice_for_libraries(callee, advice):
    assert advice in advice_for(callees.reason_for(callees.of_frame(callee), is_interpreted=True))
