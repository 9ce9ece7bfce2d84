"""The process's BLAS threads are left as they were found."""

from threadpoolctl import threadpool_info, threadpool_limits

from streamsel.kernels.threads import serial_blas


def fewest_blas_threads():
    return min(lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas")


def test_overlapping_users_restore_blas_when_the_last_leaves():
    with threadpool_limits(2, "blas"):
        before = fewest_blas_threads()
        with serial_blas:
            with serial_blas:
                assert fewest_blas_threads() == 1
            assert fewest_blas_threads() == 1
        assert fewest_blas_threads() == before
