"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
import platform
from typing import NamedTuple

from tenfold._backends.cpu import failures
from tenfold._base.errors import DeviceError
from tenfold._base.signals import uninterrupted

# The features that each of LLVM's x86-64 levels needs from the host, as far as kernels use them.
_LEVELS = {
    "x86-64": {"sse2"},
    "x86-64-v2": {"sse4.2", "popcnt"},
    "x86-64-v3": {"sse4.2", "avx2", "fma", "bmi2"},
    "x86-64-v4": {"sse4.2", "avx2", "fma", "bmi2", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
}


class Target(NamedTuple):
    """A processor, by LLVM's name for it and its features."""

    name: str
    features: frozenset[str]
    flags: str  # the features as LLVM takes them
    x86: bool

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def gains_from_prefetch(self) -> bool:
        """False on AMD's processors, which alone have SSE4a. Prefetching made their sums 1.9 times slower."""
        return "sse4a" not in self.features

    @property
    def gains_from_bypass(self) -> bool:
        """Storing past the caches made large maps a quarter faster on AMD's processors, and slower on Intel's."""
        return "sse4a" in self.features

    @property
    def converts_halves(self) -> bool:
        """Whether it converts float16 in hardware. Every processor with AVX2 has F16C."""
        return "avx2" in self.features

    @property
    def narrowest_masked(self) -> int | None:
        """The smallest element, in bytes, that it can load and store under a mask."""
        return {64: 1, 32: 4}.get(self.vector_bytes)


def level(name: str) -> Target:
    return Target(name, frozenset(_LEVELS[name]), "", True)


@functools.cache
@uninterrupted()  # or llvmlite's lock may be left held
@failures.noticed()
def host() -> Target:
    """This machine's processor, or the lesser one that TENFOLD_CPU names."""
    from llvmlite import binding  # slow to import, and small programs never compile

    reported = binding.get_host_cpu_features()
    features = frozenset(name for name, present in reported.items() if present)
    if name := os.environ.get("TENFOLD_CPU"):
        runnable = [each for each, needs in _LEVELS.items() if needs <= features]
        if name not in runnable:
            raise DeviceError(f"TENFOLD_CPU is {name!r}, but the levels that this processor can run are {runnable}")
        return level(name)
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return Target(binding.get_host_cpu_name(), features, reported.flatten(), x86)
