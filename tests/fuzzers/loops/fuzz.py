"""Run the programs of `programs.py` with and without `fuse`, and require that nothing tells the runs apart.

python -m tests.fuzzers.loops.fuzz START COUNT [--jobs N] [--mode MODE] [--shrink]
"""

import argparse
import collections
import faulthandler
import gc
import multiprocessing
import multiprocessing.connection
import sys
import time
import traceback

from tenfold._compiler.frontend import source
from tests.fuzzers.loops import programs
from tests.fuzzers.loops.comparing import Difference, find_difference
from tests.fuzzers.loops.generator.fragments import indent
from tests.fuzzers.loops.shrinking import shrink
from tests.support import forcing

PATIENCE = 60  # seconds for one program, after which its worker counts as hung


def mode_for(seed, mode=None):
    return mode or forcing.MODES[seed % len(forcing.MODES)]


def listing(program):
    lines = [f"{number:3} {line}" for number, line in enumerate(program.source.splitlines(), 1)]
    for number, call in enumerate(program.calls):
        lines += [f"call {number}, with errors={call.errors!r}:", *indent(call.setup.splitlines())]
    return "\n".join(lines)


def report(program, seed, mode, difference):
    return f"seed {seed}, mode {mode}: {difference.subject} differs\n{difference.detail}\n{listing(program)}"


def check(seed, mode=None):
    """Raise AssertionError if `fuse` changes anything about the program for `seed`."""
    program, mode = programs.program(seed), mode_for(seed, mode)
    if difference := find_difference(program, seed, mode):
        raise AssertionError(report(program, seed, mode, difference))


def serve(connection, prepare):
    faulthandler.enable()
    if prepare:
        prepare()
    gc.freeze()
    connection.send("ready")
    while True:
        try:
            program, seed, mode = connection.recv()
        except EOFError:
            return
        try:
            connection.send(find_difference(program or programs.program(seed), seed, mode))
        except Exception as error:
            connection.send(Difference(f"{type(error).__name__} outside the calls", traceback.format_exc()))
        source._sources.clear()  # as when it is full, so that code is freed often and collections stay quick


class Worker:
    """A process that checks one program at a time, and is replaced if it crashes or hangs.

    It calls `prepare` before its first program.
    """

    def __init__(self, patience, prepare=None):
        self.patience, self.prepare = patience, prepare
        self.process = None

    def send(self, program, seed, mode):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs, self.prepare), daemon=True)
            self.process.start()
            theirs.close()
            self.connection.recv()
        self.seed, self.deadline = seed, time.monotonic() + self.patience
        self.connection.send((program, seed, mode))

    def receive(self):
        if not self.connection.poll(max(self.deadline - time.monotonic(), 0)):
            self.stop()
            return Difference("hang", f"No answer in {self.patience} s.")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            code = self.process.exitcode
            self.stop()
            return Difference("crash", f"The worker ended with code {code}.")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None


def failures(seeds, mode, jobs, patience, prepare=None):
    """Yield each seed that fails, with its difference."""
    seeds, workers = iter(seeds), [Worker(patience, prepare) for _ in range(jobs)]
    idle, busy = collections.deque(workers), []
    try:
        while True:
            while idle and (seed := next(seeds, None)) is not None:
                busy.append(idle.popleft())
                busy[-1].send(None, seed, mode_for(seed, mode))
            if not busy:
                return
            timeout = max(min(worker.deadline for worker in busy) - time.monotonic(), 0)
            ready = multiprocessing.connection.wait([worker.connection for worker in busy], timeout)
            for worker in [w for w in busy if w.connection in ready or w.deadline <= time.monotonic()]:
                busy.remove(worker)
                idle.append(worker)
                if difference := worker.receive():
                    yield worker.seed, difference
    finally:
        for worker in workers:
            worker.stop()


def shrunk_report(seed, mode, patience):
    worker = Worker(patience)

    def failure_of(program):
        worker.send(program, seed, mode)
        return worker.receive()

    try:
        program, difference = shrink(programs.program(seed), failure_of)
    finally:
        worker.stop()
    if difference is None:
        return f"seed {seed} passes in a new process, so its failure depends on earlier programs\n{listing(program)}"
    return report(program, seed, mode, difference)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="the number of programs")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--mode", choices=[*forcing.MODES, forcing.TIMED], help="by default, each seed chooses")
    parser.add_argument("--shrink", action="store_true", help="print a small program for each failure")
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds before a program counts as hung")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")

    seeds, failed, start = range(options.start, options.start + options.count), 0, time.monotonic()
    for seed, difference in failures(seeds, options.mode, options.jobs, options.patience):
        failed += 1
        mode = mode_for(seed, options.mode)
        detail = "; ".join(line[:150] for line in difference.detail.splitlines()[-2:])
        print(f"seed {seed}, mode {mode}: {difference.subject}: {detail}", flush=True)
        if options.shrink:
            print(shrunk_report(seed, mode, options.patience), end="\n\n", flush=True)
    print(f"{failed} of {len(seeds)} programs failed, in {time.monotonic() - start:.0f} s")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
