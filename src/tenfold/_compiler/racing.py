"""Racing a function's own code against ours, where estimates cannot say which is faster. Both give the same bits."""

from __future__ import annotations

ROUNDS = 4
CLEAR_WIN = 2  # times as fast, after which one round is enough


class Race:
    def __init__(self) -> None:
        self.is_won: bool | None = None  # by the compiler
        self.ours: list[float] = []
        self.plain: list[float] = []

    @property
    def is_plain_next(self) -> bool:
        return self.is_won is False or (self.is_won is None and len(self.plain) < len(self.ours) - 1)

    def restart(self) -> None:
        self.is_won, self.ours, self.plain = None, [], []

    def record(self, seconds: float, is_plain: bool) -> None:
        if self.is_won is not None:
            return
        (self.plain if is_plain else self.ours).append(seconds)
        if is_plain:
            ours, plain = sum(self.ours[1:]), sum(self.plain)  # the first warms the caches
            if min(self.plain) > CLEAR_WIN * max(self.ours[1:]) or len(self.plain) >= ROUNDS:
                self.is_won = ours < plain
