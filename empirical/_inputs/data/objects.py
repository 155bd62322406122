"""Data that a program holds: arrays, tables, data sets and loaders."""

from collections.abc import Collection, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch.utils import data as torch_data

from empirical._errors import InputError, warn
from empirical._inputs.data.source import (
    Reader,
    Source,
    as_array,
    from_array,
    from_frame,
    input_key,
    label_key,
    refuse_text,
    unused_keys,
)


def as_source(inputs: Any, *, keeps_text: bool = False) -> Source:
    if isinstance(inputs, Source | pd.DataFrame):
        source = inputs if isinstance(inputs, Source) else from_frame(inputs)
        return source if keeps_text else refuse_text(source)
    if isinstance(inputs, torch_data.DataLoader):
        return _from_loader(inputs)
    if isinstance(inputs, torch_data.IterableDataset):
        return _from_dataset(list(inputs))
    if torch.is_tensor(inputs) or scipy.sparse.issparse(inputs):
        return from_array(inputs)
    if isinstance(inputs, Mapping):
        points, labels = _split_item(inputs)
        source = as_source(points).noting(_item_notes(inputs))
        return source if labels is None else source.with_labels(labels)
    if isinstance(inputs, Iterator):
        raise InputError("The inputs are an iterator, which can be read only once. Pass a list.")
    if isinstance(inputs, torch_data.Dataset) or _holds_items(inputs):
        return _from_dataset(inputs)
    if isinstance(inputs, str) or hasattr(inputs, "__fspath__"):
        raise InputError("The inputs are a path. Load the file, or use 'heattheory measure'.")
    return from_array(as_array(inputs, "inputs"))


def _holds_items(inputs: Any) -> bool:
    """Whether it is a sequence of records or of (input, label) pairs, as a data set is."""
    with suppress(TypeError, ValueError, LookupError):
        first = None if hasattr(inputs, "dtype") else inputs[0]
        is_pair = isinstance(first, tuple) and len(first) == 2
        return isinstance(first, Mapping) or (is_pair and np.ndim(first[0]) > np.ndim(first[1]))  # type: ignore[index]
    return False


def _split_item(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        if (key := input_key(list(item))) is None:
            raise InputError(f"Items have keys {list(item)}. Make them (input, label) pairs.")
        return item[key], item.get(label_key(list(item)))
    if isinstance(item, tuple | list) and np.ndim(item[0]) > 0:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _from_dataset(dataset: Any) -> Source:
    def reader(part: int, what: str) -> Reader:
        return lambda rows: as_array(
            [as_array(_split_item(dataset[int(row)])[part], what) for row in rows], what
        )

    if len(dataset) == 0:
        return from_array(np.empty((0, 1)))
    first = dataset[0]
    labels = None if _split_item(first)[1] is None else reader(1, "labels")
    classes = None
    if isinstance(named := getattr(dataset, "classes", None), Collection):
        # torchvision's ImageNet names each class by a tuple of synonyms.
        classes = [", ".join(map(str, name)) if type(name) is tuple else name for name in named]
    source = Source(len(dataset), reader(0, "inputs"), labels, classes, notes=_item_notes(first))
    is_numbered = classes and all(str(name).isdecimal() for name in classes)
    if not (is_numbered and hasattr(dataset, "class_to_idx")):
        return source
    # ImageFolder's labels are positions among these names, unless a transform has changed them.
    if getattr(dataset, "target_transform", None):
        return replace(source, classes=None)
    return replace(source, labels_are_positions=True)


def _item_notes(item: Any) -> list[str]:
    if not isinstance(item, Mapping) or label_key(list(item)) is not None:
        return []
    return unused_keys([key for key in item if key != input_key(list(item))])


def _from_loader(loader: torch_data.DataLoader) -> Source:
    # The data set's own order keeps a point's index meaningful when the loader shuffles.
    if (positions := _positions_in(loader)) is not None:
        dataset: Any = loader.dataset
        if loader.collate_fn is torch_data.default_collate and len(positions) == len(dataset):
            return _from_dataset(dataset)
        loader = torch_data.DataLoader(
            dataset, loader.batch_size, sampler=positions, collate_fn=loader.collate_fn
        )
    elif _draws_at_random(loader):
        warn(
            "The loader gives its points in a random order, so their indices change from call to "
            "call, and labels or radii that are given apart do not match them. Turn shuffling off."
        )
    items = list(loader)
    batches = [_split_item(batch) for batch in items]
    if not batches or _is_one_point(loader, *batches[0]):
        return _from_dataset(items)
    inputs = np.concatenate([as_array(part, "inputs") for part, _ in batches])
    if batches[0][1] is None:
        return replace(from_array(inputs), notes=_item_notes(items[0]))
    return from_array(inputs, np.concatenate([as_array(part, "labels") for _, part in batches]))


def _is_one_point(loader: torch_data.DataLoader, inputs: Any, label: Any) -> bool:
    """Whether the loader has given a single point in place of a batch."""
    if label is not None:
        return np.ndim(label) == 0
    return loader.batch_sampler is None and np.ndim(inputs) == 1


def _positions_in(loader: torch_data.DataLoader) -> list[int] | None:
    """The sorted positions of its points, if it has a usual sampler and no iteration of its own."""
    sampler = loader.sampler
    if not loader.batch_size or type(loader).__iter__ is not torch_data.DataLoader.__iter__:
        return None
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return sorted(map(int, sampler.indices))
    is_whole = isinstance(sampler, torch_data.SequentialSampler | torch_data.RandomSampler)
    count = len(getattr(sampler, "data_source", ()))
    is_plain = loader.collate_fn is torch_data.default_collate
    return list(range(count)) if is_whole and (is_plain or len(sampler) == count) else None  # type: ignore[arg-type]


def _draws_at_random(loader: torch_data.DataLoader) -> bool:
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    # A sampler without a length may be endless, or be used up by a trial.
    if not (isinstance(sampler, Sized) and isinstance(loader.sampler, Sized)):
        return False
    first, second = (list(map(repr, sampler)) for _ in range(2))
    return first != second
