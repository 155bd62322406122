"""The ``.htz`` file of a compressed model. It holds numbers and names, never code.

Format 1 is, in order: ``HTZ`` and the version byte; three raw DEFLATE streams (a JSON header, the
gaps between kept weights, the kept weights' codes); the little-endian numbers of each tensor or
of its table of values; a CRC-32. Every part shows where it ends and nothing may follow the last,
so no file is a prefix of another. That makes a file's length a valid size for a union bound.
"""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from empirical._engine.ambient import own_generators
from empirical._errors import InputError, brief
from empirical._inputs.model.layouts import Layout, build

SUFFIX = ".htz"
MOST_LEVELS = 256
_MAGIC, _VERSION = b"HTZ", 1
_TYPES = {"e": "<f2", "f": "<f4", "d": "<f8", "q": "<i8"}
_LONG_GAP = 255
_MOST_NUMBERS = 2**33
# Primes DEFLATE, since a small model's header is a tenth of its file. Part of format 1.
_PHRASES = (
    b'.running_mean",[.running_var",[.num_batches_tracked",[]],["layer.bias",[.weight",[conv'
    b'["BatchNorm2d",1e-05,0.1,true,true],["AvgPool2d",2,2,0,false,true,null],'
    b'[[["Conv2d",1,[5,5],[2,2],[0,0],[1,1],1,true,"zeros"],["MaxPool2d",2,2,0,1,false,false],'
    b'["ReLU",false],["Conv2d",[3,3],[1,1],[0,0],[1,1],1,true,"zeros"],["ReLU",false],'
    b'["Flatten",1,-1],["Linear",10,true]],null,[["e",16],"e",["e",16],"e"]]'
)


@dataclass(frozen=True)
class Quantised:
    """A tensor that is 0 except at the sorted flat ``positions``, where it is ``values[codes]``."""

    shape: tuple[int, ...]
    positions: np.ndarray
    codes: np.ndarray
    values: np.ndarray

    def dense(self) -> torch.Tensor:
        flat = np.zeros(math.prod(self.shape), np.promote_types(self.values.dtype, np.float32))
        flat[self.positions] = self.values[self.codes]
        return torch.from_numpy(flat.reshape(self.shape))

    @property
    def size(self) -> int:
        """The bytes that it takes when coded alone."""
        return len(_coded_weights([self])) + self.values.nbytes


@dataclass(frozen=True)
class Unpacked:
    layout: Layout | None
    tensors: dict[str, Quantised | np.ndarray]

    def state(self) -> dict[str, torch.Tensor]:
        return {
            name: part.dense() if isinstance(part, Quantised) else torch.tensor(part)
            for name, part in self.tensors.items()
        }

    def module(self, name: object) -> nn.Module:
        if self.layout is None:
            raise InputError(
                f"{name} holds weights but no architecture. Give the original model as MODEL, "
                f"with --weights {name}; in Python, pass it as model=."
            )
        try:
            with own_generators():
                module = build(self.layout)
            module.load_state_dict(self.state())
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"This release cannot build the architecture in {name} ({brief(error)}). Upgrade "
                "heattheory, or give the original model with the file as its weights."
            ) from error
        return module.eval()


def narrowed(numbers: np.ndarray, most_error: np.ndarray | float = np.inf) -> np.ndarray:
    """Whole numbers in 64 bits; real ones in the narrowest type that keeps three digits.

    That type must also keep each within ``most_error``.
    """
    if numbers.dtype.kind != "f":
        return numbers.astype(np.int64)
    floor = 1e-7 * min(float(np.abs(numbers).max(initial=0)), 1)
    for dtype in (np.float16, np.float32):
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = numbers.astype(dtype)
            is_near = not (np.abs(narrow - numbers) > most_error).any()
        if is_near and np.allclose(narrow, numbers, rtol=2**-10, atol=floor):
            return narrow
    return numbers


def pack(tensors: Mapping[str, Quantised | np.ndarray], layout: Layout | None) -> bytes:
    """Each array, and each table of values, must come from `narrowed`."""
    letters = {np.dtype(name).name: letter for letter, name in _TYPES.items()}
    kinds: list[Any] = []
    numbers = []
    for part in tensors.values():
        array = part.values if isinstance(part, Quantised) else part
        letter = letters[array.dtype.name]
        kinds.append([letter, len(array)] if isinstance(part, Quantised) else letter)
        numbers.append(array.astype(_TYPES[letter]).tobytes())
    # A list of layers already tells the names and shapes.
    shapes = None if isinstance(layout, list) else [[k, v.shape] for k, v in tensors.items()]
    header = json.dumps([layout, shapes, kinds], separators=(",", ":")).encode()
    coded = _coded_weights([part for part in tensors.values() if isinstance(part, Quantised)])
    body = b"".join([_MAGIC, bytes([_VERSION]), _deflate(header, _PHRASES), coded, *numbers])
    return body + zlib.crc32(body).to_bytes(4, "little")


def _coded_weights(parts: list[Quantised]) -> bytes:
    starts = np.cumsum([0, *(math.prod(part.shape) for part in parts)])
    positions = np.concatenate([part.positions + starts[i] for i, part in enumerate(parts)])
    fillers, rests = np.divmod(np.diff(positions, prepend=-1) - 1, _LONG_GAP)
    gaps = np.full(len(rests) + fillers.sum(), _LONG_GAP, np.uint8)
    gaps[np.cumsum(fillers + 1) - 1] = rests
    codes = np.concatenate([part.codes for part in parts]).astype(np.uint8)
    return _deflate(gaps.tobytes()) + _deflate(codes.tobytes())


def _deflate(data: bytes, phrases: bytes = b"") -> bytes:
    """Matching repeats helps a dense layer's gaps, and only harms nearly random symbols."""
    packers = (
        zlib.compressobj(6, wbits=-15, strategy=strategy, zdict=phrases)
        for strategy in (zlib.Z_DEFAULT_STRATEGY if phrases else zlib.Z_RLE, zlib.Z_HUFFMAN_ONLY)
    )
    return min((packer.compress(data) + packer.flush() for packer in packers), key=len)


def _inflate(data: bytes, phrases: bytes = b"") -> tuple[bytes, bytes]:
    """The first stream's content, and the bytes after it."""
    reader = zlib.decompressobj(-15, zdict=phrases)
    content = reader.decompress(data)
    if not reader.eof:
        raise ValueError("a stream ends early")
    return content, reader.unused_data


def is_packed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == SUFFIX or file.read(4) == _MAGIC + bytes([_VERSION])


def unpack(data: bytes, name: object) -> Unpacked:
    """``name`` says in messages where the bytes came from."""
    if not data.startswith(_MAGIC):
        raise InputError(f"{name} is not a compressed model. Make one with 'heattheory compress'.")
    if len(data) > 3 and data[3] > _VERSION:
        raise InputError(
            f"{name} has format {data[3]}, and this release reads up to {_VERSION}. "
            "Upgrade heattheory."
        )
    try:
        if zlib.crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
            raise ValueError("its checksum is wrong")
        return _decode(data[4:-4])
    except (ValueError, TypeError, LookupError, RuntimeError, zlib.error) as error:
        raise InputError(
            f"{name} is truncated or damaged ({brief(error)}). Copy or compress it again."
        ) from error


def _decode(body: bytes) -> Unpacked:
    header, body = _inflate(body, _PHRASES)
    gaps, body = _inflate(body)
    symbols, body = _inflate(body)
    layout, shapes, kinds = json.loads(header)
    if shapes is None:
        with torch.device("meta"):
            shapes = [(name, value.shape) for name, value in build(layout).state_dict().items()]
    if sum(math.prod(shape) for _, shape in shapes) > _MOST_NUMBERS:
        raise ValueError(f"it claims more than {_MOST_NUMBERS:,} numbers")
    steps, codes = np.frombuffer(gaps, np.uint8), np.frombuffer(symbols, np.uint8)
    is_last = steps < _LONG_GAP
    positions = np.cumsum(steps + is_last, dtype=np.int64)[is_last] - 1

    tensors: dict[str, Quantised | np.ndarray] = {}
    start = offset = 0
    for (name, shape), kind in zip(shapes, kinds, strict=True):
        size = math.prod(shape)
        letter, count = (kind, size) if isinstance(kind, str) else kind
        numbers = np.frombuffer(body, _TYPES[letter], count, offset)
        offset += numbers.nbytes
        if isinstance(kind, str):
            tensors[name] = numbers.reshape(shape)
            continue
        own = slice(*np.searchsorted(positions, [start, start + size]))
        if (codes[own] >= count).any():
            raise ValueError(f"{name} uses a value that is not in its table")
        tensors[name] = Quantised(tuple(shape), positions[own] - start, codes[own], numbers)
        start += size
    if offset != len(body) or len(codes) != len(positions) or (positions >= start).any():
        raise ValueError("its parts differ in length")
    return Unpacked(layout, tensors)
