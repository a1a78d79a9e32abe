import threading

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from neural_harmonics.threads import in_threads


def test_blocks_run_side_by_side_and_keep_their_order():
    both = threading.Barrier(2, timeout=30)

    def work(block):
        both.wait()
        return block.sum(), {*in_threads(lambda _: threading.get_ident(), range(3))}

    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        sums, inner = zip(*in_threads(work, np.split(np.arange(4), 2)), strict=True)
        assert threadpool_info() == before
    assert sums == (1, 5)
    assert [len(threads) for threads in inner] == [1, 1]
