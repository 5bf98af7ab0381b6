"""A clock that moves only when it is read, so that a search stops at a reproducible point."""


class FakeClock:
    def __init__(self, tick=1.0, interrupt_at=None):
        self.now, self.tick, self.interrupt_at = 0.0, tick, interrupt_at

    def __call__(self):
        self.now += self.tick
        if self.interrupt_at is not None and self.now >= self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        return self.now
