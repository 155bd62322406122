"""The MODEL and DATA of a command, with the options that say how to read them."""

import hashlib
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
import pandas as pd
from typer import Argument, Option

from empirical._commands.selection import parse_bounds, parse_names, parse_numbers, parse_points
from empirical._errors import InputError, warn
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.files import TABLE_SUFFIXES, ReadOptions, read_data
from empirical._inputs.data.images import Framing, is_image
from empirical._inputs.data.label_files import with_labels_from
from empirical._inputs.data.sentences import read_sentences
from empirical._inputs.data.source import Provenance, Source
from empirical._inputs.model.architectures import ARCHITECTURES
from empirical._inputs.model.fitted import fitted_columns, fitted_spellings
from empirical._inputs.model.hub import HubClassifier
from empirical._inputs.model.loading import load_with_notes
from empirical._inputs.model.tokens import has_tokenizer
from empirical._inputs.model.weights import NORMALISER_UNUSED
from empirical._store.files import file_digest
from empirical._work.cluster import cluster
from empirical._work.matching import in_fitted_order
from empirical._work.options import ModelKeywords, one_of


def option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **more)


Trust = Annotated[
    bool,
    option(
        "Model", "Allow files that can run code when they are loaded, such as pickles.", "--trust"
    ),
]
Split = Annotated[
    str, option("Data", "If a folder or a file of arrays holds both splits, read test or train.")
]
NoiseFlag = Annotated[
    str | None,
    option(
        "Measurement",
        "The shape of the noise. Write standardised to scale each feature by its standard "
        "deviation, columns:NAME,NAME to move only those columns, frequencies:8 to move "
        "only an image's lowest frequencies, or layer:NAME to move that layer's output. The "
        "kinds mask, scale, subspace and covariance read an array, as in mask:FILE.npy. See "
        "docs/noise.md.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class MachineFlags:
    device: Annotated[
        str | None,
        option(
            "Machines",
            "Run on this device, such as cpu, cuda:1 or mps. By default a torch module runs on "
            "CUDA if that is available.",
        ),
    ] = None
    workers: Annotated[
        int | None,
        option(
            "Machines",
            "Start this many local worker processes. Each gets its own GPU if there are any.",
            min=1,
            max=1024,
        ),
    ] = None
    scheduler: Annotated[
        str | None,
        option("Machines", "Send the work to the running Dask scheduler at this address."),
    ] = None

    def executor(self) -> AbstractContextManager[Any]:
        return cluster(self.workers, self.scheduler, self.device)


class Inputs(NamedTuple):
    model: Any
    source: Source
    """The chosen points."""
    indices: np.ndarray | None
    """Their places in the whole data, if they are not all of it."""


@dataclass(frozen=True)
class InputFlags(MachineFlags):
    model: Annotated[
        str,
        Argument(
            help="The classifier. Give your own as file.py:name or package.module:name, a Hugging "
            "Face model as hf:org/name, or a .htz, ONNX, .pt2, TorchScript or joblib file. The "
            f"built-in networks are {', '.join(ARCHITECTURES)}."
        ),
    ]
    data: Annotated[
        Path,
        Argument(
            help="The data. Give an MNIST, CIFAR-10 or SVHN folder, a folder of images, a file of "
            "arrays, or a CSV or Parquet table."
        ),
    ]
    weights: Annotated[
        Path | None,
        option(
            "Model",
            "Load the model's weights from this file. If it holds several sets, choose one with "
            "FILE:KEY.",
        ),
    ] = None
    trust: Trust = False
    output: Annotated[
        str | None,
        option(
            "Model",
            "What the model returns: logits, probabilities, log_probabilities or labels. By "
            "default this is inferred.",
        ),
    ] = None
    scores: Annotated[
        str | None,
        option(
            "Model", "If the model has several outputs, measure the one with this name or position."
        ),
    ] = None
    layout: Annotated[
        str | None,
        option(
            "Model",
            "How images are passed to the model: unchanged, channels_first or channels_last. By "
            "default this is inferred.",
        ),
    ] = None
    scale_bytes: Annotated[
        bool | None,
        option("Model", "Whether to divide 8-bit inputs by 255. By default this is inferred."),
    ] = None
    mean: Annotated[
        str | None,
        option(
            "Model",
            "Subtract this from each input before the model sees it. Give one number, or one "
            "for each channel, such as 0.5,0.5,0.5.",
        ),
    ] = None
    std: Annotated[
        str | None,
        option(
            "Model",
            "Divide each input by this after subtracting --mean. Give one number, or one for "
            "each channel.",
        ),
    ] = None
    bounds: Annotated[
        str | None,
        option(
            "Model", "Clip the model's input to a range, such as 0,1 or age=0:120,income=0:inf."
        ),
    ] = None
    points: Annotated[
        str | None,
        option(
            "Data",
            "Use only these points, counted from 0. For example, 0:100,250 means the first "
            "hundred and number 250. They are used in rising order. If a file of noise has a row "
            "for each of them, put its rows in that order. By default all are used.",
        ),
    ] = None
    split: Split = "test"
    labels: Annotated[
        Path | None, option("Data", "Read the labels from this file, which has one for each point.")
    ] = None
    label_column: Annotated[
        str | None,
        option(
            "Data",
            "The column or array that holds the labels. Give its name, or its position counted "
            "from 1. The last column is -1.",
        ),
    ] = None
    columns: Annotated[
        str | None,
        option("Data", "The columns that hold the features, by name or position, such as age,3-9."),
    ] = None
    header: Annotated[
        bool | None,
        option("Data", "Whether the CSV file has a header row. By default this is inferred."),
    ] = None
    predicted: Annotated[
        bool, option("Data", "Take the model's predictions as the labels.", "--predicted")
    ] = False
    classes: Annotated[
        str | None,
        option(
            "Data", "The names of the classes in the order of the model's outputs, such as cat,dog."
        ),
    ] = None
    decimal: Annotated[
        str | None,
        option(
            "Data", "The CSV file's decimal mark, a point or a comma. By default it is inferred."
        ),
    ] = None
    image_size: Annotated[
        int | None,
        option(
            "Data",
            "Resize and crop each image to a square with sides of this many pixels.",
            min=1,
            max=1024,
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        option(
            "Machines",
            "The number of inputs in each call of the model. By default it is chosen to suit "
            "the model.",
        ),
    ] = None

    def calling(self) -> ModelKeywords:
        return ModelKeywords(
            classes=parse_names(self.classes),
            output=cast(Any, self.output),
            scores=self.scores,
            layout=cast(Any, self.layout),
            scale_bytes=self.scale_bytes,
            bounds=parse_bounds(self.bounds),
            mean=parse_numbers("--mean", self.mean),
            std=parse_numbers("--std", self.std),
            device=self.device,
            batch_size=self.batch_size,
        )

    def load(self) -> Inputs:
        network, notes = load_with_notes(self.model, self.weights, self.trust)
        if notes and notes[-1].endswith(NORMALISER_UNUSED) and not (self.mean or self.std):
            warn(notes[-1])
        source = self._read_labelled(network).noting(notes)
        if self.predicted:
            source = source.without_labels()
        self._warn_of_idle_flags(source)
        positions = parse_points(self.points, source.count)
        name = self.model if self.weights is None else f"{self.model} ({self.weights.name})"
        digests = (
            file_digest(Path(self.model)) if Path(self.model).is_file() else None,
            _data_digest(in_fitted_order(source, network), has_tokenizer(network)),
            _data_digest(source, has_tokenizer(network)),
        )
        labels = self.labels.name if self.labels else None
        source = replace(source, provenance=Provenance(name, self.data.name, *digests, labels))
        if self.points is None:
            return Inputs(network, source, None)
        return Inputs(network, _with_all_classes(source).only(positions), positions)

    def read(self, network: Any) -> Source:
        """All the points of DATA, with any labels that it holds itself."""
        return self._read_own(network, self._reading(network))[0]

    def _read_labelled(self, network: Any) -> Source:
        options = self._reading(network)
        source, has_label_column = self._read_own(network, options)
        if self.labels is None:
            return source
        try:
            return with_labels_from(self.labels, source, options)
        except InputError:
            if not has_label_column:
                raise
        return with_labels_from(self.labels, source, _without_label_column(options))

    def _read_own(self, network: Any, options: ReadOptions) -> tuple[Source, bool]:
        """Also whether DATA has the --label-column, which may belong to --labels instead."""
        if self.labels is None:
            return self._read_data(network, options), bool(self.label_column)
        if self.label_column and self.data.suffix.lower() in TABLE_SUFFIXES:
            with suppress(InputError):  # Any other fault shows again below.
                return self._read_data(network, options), True
        return self._read_data(network, _without_label_column(options)), False

    def _read_data(self, network: Any, options: ReadOptions) -> Source:
        if has_tokenizer(network):
            source = read_sentences(self.data, options.table)
        else:
            source = read_data(self.data, options)
        if source.count == 0:
            raise InputError(f"{self.data} holds no points. Check the file.")
        return source

    def _reading(self, network: Any) -> ReadOptions:
        table = TableOptions(
            self.label_column,
            self.decimal and one_of("--decimal", self.decimal, (".", ",")),
            fitted_columns(network),
            parse_names(self.columns) or (),
            self.header,
            fitted_spellings(network),
        )
        split = one_of("--split", self.split, ("test", "train"))
        return ReadOptions(split, self.trust, table, framing_for(network, self.image_size))

    def _warn_of_idle_flags(self, source: Source) -> None:
        is_array = self.data.suffix.lower() == ".npy"
        has_splits = self.data.is_dir() or source.is_split(self.split)
        idle = {
            "--split": self.split != type(self).split and not has_splits,
            "--columns": self.columns and is_array,
            "--label-column": self.label_column and is_array and self.labels is None,
            "--image-size": self.image_size and not (self.data.is_dir() or is_image(self.data)),
        }
        for flag in (flag for flag, is_idle in idle.items() if is_idle):
            message = f"{flag} has no effect on {self.data.name}, which is used as it is."
            warn(message)


def _without_label_column(options: ReadOptions) -> ReadOptions:
    return replace(options, table=replace(options.table, label_column=None))


def _with_all_classes(source: Source) -> Source:
    """Names get their numbers from the whole file, because the chosen points may lack some."""
    if source.classes or source.read_labels is None:
        return source
    labels = pd.Series(np.ravel(source.read_labels(np.arange(source.count)))).dropna()
    if pd.to_numeric(labels, errors="coerce").notna().any():
        return source
    return replace(source, classes=sorted(set(labels.astype(str)) - {""}))


def framing_for(network: Any, side: int | None = None) -> Framing:
    shape = getattr(network, "input_shape", None) or (None,)
    channels = next((size for size in (shape[0], shape[-1]) if size in (1, 3)), None)
    processor = network.framed if isinstance(network, HubClassifier) else None
    return Framing(side, channels if len(shape) == 3 else None, processor)


def _data_digest(source: Source, is_text: bool) -> str:
    """From the first points, so that it tells data sets apart whichever points are chosen."""
    rows = np.arange(min(source.count, 4))
    first = (
        repr(source.read(rows).tolist()).encode()
        if is_text
        else source.points(rows).astype("<f4").tobytes()
    )
    return hashlib.sha256(first).hexdigest()[:32]
