"""One object's slow attribute holds up no other's."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ptxjit.memo import cached_property


def test_two_getters_run_at_once():
    both_inside = threading.Barrier(2, timeout=20)

    class Slow:
        @cached_property
        def place(self):
            return both_inside.wait()

    objects = Slow(), Slow()
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda each: each.place, objects))
    assert sorted(places) == [0, 1] and [each.place for each in objects] == places
