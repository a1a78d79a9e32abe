"""Giving freed memory back to the system."""

import ctypes
import platform


def release_memory() -> None:
    """glibc keeps what each thread has freed, where no other thread can use it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
