"""How much work is in flight, and what happens when memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from empirical._errors import InputError, brief

# The numbers that the samples in flight may hold on a CPU. It gains nothing from more, because
# larger arrays leave its cache.
LIMITS = {"cpu": 2**25}
# Elsewhere they may fill half of the free memory, at four bytes each. The model needs the rest.
_FREE_BYTES_A_NUMBER = 8
# What is taken to be free on a device that cannot say.
_UNKNOWN_BYTES = 2**32
# A round holds about this many arrays of samples at once.
_ARRAYS = 8
# Room for the long vectors of a point's radius search or pilot, which cannot be worked on in parts.
# They are about 1,200, or about 3,000 where rare hits lie on many faces.
_PILOT_ROWS = 2048
_FEWEST_ROWS, _MOST_ROWS = 8, 2**18
# Points in flight finish and are saved together, so this limits what a kill loses. It is for a
# CPU's limit, and grows with a larger one, whose device is faster too.
_MOST_POINTS = 32
_MOST_GROWTH = 32


def free_bytes(device: torch.device) -> int:
    """Of a device other than the CPU. What torch holds in reserve counts as free."""
    backend = torch.get_device_module(device.type)
    if not hasattr(backend, "mem_get_info"):
        return _UNKNOWN_BYTES
    spare = backend.memory_reserved(device) - backend.memory_allocated(device)
    return backend.mem_get_info(device)[0] + spare


def default_limit(device: torch.device) -> int:
    return LIMITS.get(device.type) or free_bytes(device) // _FREE_BYTES_A_NUMBER


def block_rows(limit: int, row_size: int) -> int:
    return int(np.clip(limit // (_ARRAYS * row_size), _FEWEST_ROWS, _MOST_ROWS))


def points_in_flight(limit: int, row_size: int, crowd: int = 1) -> int:
    """``crowd`` is a factor for work that holds far less than a pilot."""
    most = _MOST_POINTS * int(np.clip(limit // LIMITS["cpu"], 1, _MOST_GROWTH))
    return int(np.clip(crowd * limit // (_PILOT_ROWS * row_size), 1, crowd * most))


def can_shrink(limit: int, row_size: int) -> bool:
    return block_rows(limit, row_size) > _FEWEST_ROWS


def is_out_of_memory(error: BaseException) -> bool:
    phrases = ("out of memory", "can't allocate", "failed to allocate")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)
    )


@contextmanager
def explained_memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"There is not enough memory for inputs of this size ({brief(error)}). Free some "
            "memory, choose another device, or downsample the inputs."
        ) from error
