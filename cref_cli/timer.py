"""Wall-clock timing of named code sections."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class SectionTimer:
    """Accumulates wall time by section. Time in a nested section counts only for the innermost one."""

    def __init__(self) -> None:
        self._durations_s: dict[str, float] = defaultdict(float)
        self._open_sections: list[str] = []

    @contextmanager
    def measure_section(self, name: str) -> Iterator[None]:
        """Add the duration of the `with` block to section `name`."""
        self._open_sections.append(name)
        start_s = time.perf_counter()
        try:
            yield
        finally:
            elapsed_s = time.perf_counter() - start_s
            self._durations_s[self._open_sections.pop()] += elapsed_s
            if self._open_sections:
                self._durations_s[self._open_sections[-1]] -= elapsed_s

    def pop_durations(self) -> dict[str, float]:
        """Return each section's seconds since the last call, and reset them."""
        durations_s, self._durations_s = dict(self._durations_s), defaultdict(float)
        return durations_s
