"""Products by `wgmma`, in kernels with other products or with types that it does not take."""

import numpy as np
import pytest
import test_hopper
from product_support import BF16, exact, numbers
from test_hopper import launch

from ptxjit import tile

pytestmark = test_hopper.pytestmark


@pytest.mark.parametrize("depth", [24, 32])
def test_a_small_product_beside_one_by_warpgroups(depth):
    """The copy engine puts no zeros past a tile's depth, and refills a stage once it is freed."""

    def kernel(a, b, out):
        tall, short = tile.zeros((64, 32), np.float32), tile.zeros((16, 32), np.float32)
        for k in range(0, a.shape[1], depth):
            right = tile.load(b, (0, k), (32, depth)).T
            tall += tile.load(a, (0, k), (64, depth)) @ right
            short += tile.load(a, (64, k), (16, depth)) @ right
        tile.store(out, (0, 0), tall)
        tile.store(out, (64, 0), short)

    a, b = numbers((80, 384), BF16), numbers((32, 384), BF16)
    ptx = launch(kernel, 1, 128, a, b, out := np.zeros((80, 32), np.float32))
    np.testing.assert_array_equal(out, exact(a, b.T))
    assert "bar.sync" in ptx[ptx.rindex("mbarrier.arrive.shared") : ptx.index("ldmatrix")]


def test_the_copy_engine_moves_elements_of_eight_bytes():
    def kernel(a, b, out):
        left = tile.load(a, (0, 0), (64, 32)).astype(np.float16)
        tile.store(out, (0, 0), left @ tile.load(b, (0, 0), (32, 32)))

    a, b, out = numbers((64, 32), np.int64), numbers((32, 32), np.float16), np.zeros((64, 32))
    ptx = launch(kernel, 1, 128, a, b, out)
    np.testing.assert_array_equal(out, exact(a, b))
    assert "bulk.tensor.4d.global.shared" in ptx
