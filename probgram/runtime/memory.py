"""Checks in advance whether an allocation fits under the process's memory limit."""


def check_available_memory(byte_count: int) -> None:
    """Raise MemoryError unless `byte_count` bytes can be allocated. No page of them is touched.

    Allocating millions of small objects near the limit would take minutes to fail instead.
    """
    bytes(byte_count)
