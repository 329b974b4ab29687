"""What a plan will cost, known before any device is loaded."""

from __future__ import annotations

from tenfold._kernels.kernel import SHORT
from tenfold._planner.binding import Binding


def seconds(binding: Binding) -> float:
    return 0.0


def kernels(binding: Binding) -> int:
    """Code depends on short extents and strides, but not on long ones."""

    def coarsely(numbers: tuple[int, ...]) -> tuple[int | None, ...]:
        return tuple([number if abs(number) <= SHORT else None for number in numbers])

    return len(
        {
            (kernel, coarsely(extents), *[coarsely(each.strides) for each in placements], watch and watch.sites)
            for stretch in binding.stretches
            for kernel, extents, placements, watch in stretch.launches
        }
    )
