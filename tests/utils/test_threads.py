from threadpoolctl import threadpool_info, threadpool_limits

from headstart._utils.threads import _controller, one_blas_thread


def blas_threads():
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {pool["filepath"]: pool["num_threads"] for pool in pools}


def test_fits_that_overlap_leave_blas_as_it_was():
    import scipy.linalg  # noqa: F401

    _controller.cache_clear()
    with threadpool_limits(2, "blas"):
        before = blas_threads()  # a solver's own BLAS may be built for one thread
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert set(blas_threads().values()) == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
        assert 2 in before.values()
