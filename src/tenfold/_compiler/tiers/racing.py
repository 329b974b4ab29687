"""Racing a function's own code against ours, where estimates cannot say which is faster. Both give the same bits."""

from __future__ import annotations

import math

ROUNDS = 4
CLEAR_WIN, CLEAR_LOSS = 2, 1.25  # times as fast or as slow, after which one round is enough
LONG_SECONDS = 0.02  # a call that takes longer needs no earlier one to warm the caches
_FEWEST_RESTS = 4  # the calls that follow a loss go to the plain function, however long they take
_BACKOFF = 4  # each rest is this many times as long as the last
_TRIAL_SHARE = 1 / 8  # after a rest, our version runs for this share of its length before it is judged again


class Race:
    """The times of calls in our version of a function, and in the plain function as it was written."""

    def __init__(self) -> None:
        self.is_won: bool | None = None  # whether our version is faster, or None until that is known
        self.ours: list[float] = []
        self.plain: list[float] = []
        self.rests = math.inf  # how many more calls a loss stands for
        self.rest_seconds = 0.0  # the length of the last rest
        self.trial_seconds = 0.0  # how much longer our version is to run before its times count

    @property
    def is_plain_next(self) -> bool:
        return self.is_won is False or (self.is_won is None and len(self.plain) < len(self.ours) - 1)

    def restart(self) -> None:
        self.is_won, self.ours, self.plain, self.rests = None, [], [], math.inf

    def limit_loss(self, seconds: float) -> None:
        """Let a loss stand for only about this long, or for longer if that has been tried before."""
        pace = max(min(self.plain), 1e-7)
        self.rest_seconds = max(seconds, _FEWEST_RESTS * pace, _BACKOFF * self.rest_seconds)
        self.rests, self.trial_seconds = math.ceil(self.rest_seconds / pace), _TRIAL_SHARE * self.rest_seconds

    def record(self, seconds: float, is_plain: bool) -> None:
        if self.is_won is not None:
            return
        if self.trial_seconds > 0 and not is_plain:
            self.trial_seconds -= seconds
            return
        (self.plain if is_plain else self.ours).append(seconds)
        if len(self.ours) == 1 and seconds > LONG_SECONDS:
            self.ours.append(seconds)
        if is_plain:
            ours, plain = sum(self.ours[1:]), sum(self.plain)  # the first warms the caches
            is_clear_loss = LONG_SECONDS < CLEAR_LOSS * max(self.plain) < min(self.ours[1:])
            if min(self.plain) > CLEAR_WIN * max(self.ours[1:]) or is_clear_loss or len(self.plain) >= ROUNDS:
                self.is_won = ours < plain
