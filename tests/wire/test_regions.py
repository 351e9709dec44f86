import gc
import os

import pytest

from offrun._wire.regions import Region, RegionPool, Segment


@pytest.mark.parametrize("received", [False, True])
def test_a_region_that_dies_in_a_cycle_gives_back_a_segment_that_is_still_open(received):
    pool = RegionPool()
    region = Region(Segment.create(100) if received else pool.take(100), 100, pool)
    if received:  # As a worker swaps in the mapping that it already has.
        region.segment = pool.recognize(Segment.create(100))
    identity, cycle = region.segment.identity, [region]
    cycle.append(cycle)
    del region, cycle
    gc.collect()

    segment = pool.take(100)
    assert segment.identity == identity
    assert os.fstat(segment.descriptor).st_ino == identity[1]
