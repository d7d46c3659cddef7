"""Random streams that depend only on what they are for, so that a resumed run repeats an unbroken one."""

from hashlib import blake2b


def derive(*purpose: int | str) -> int:
    """A 31-bit seed for a purpose such as (run seed, "episode", slot, number)."""
    return int.from_bytes(blake2b(repr(purpose).encode(), digest_size=4).digest()) >> 1
