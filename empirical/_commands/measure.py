"""``heattheory measure``."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from empirical._commands.messages import plain_messages
from empirical._commands.selection import parse_names, parse_numbers, parse_points
from empirical._data.files import ReadOptions, read_data, read_labels
from empirical._data.images import Framing
from empirical._data.source import Source
from empirical._data.tables import TableOptions
from empirical._errors import InputError
from empirical._measure import measure_from
from empirical._model.hub import HubClassifier
from empirical._model.loading import load_model
from empirical._work.cluster import cluster
from empirical._work.manifest import Provenance
from empirical._work.options import one_of


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **more)


def command(
    model: Annotated[
        str,
        Argument(
            help="lenet, resnet20/32/44/56, file.py:name, package.module:name, hf:org/name, or an "
            "ONNX, .pt2, TorchScript or joblib file."
        ),
    ],
    data: Annotated[
        Path,
        Argument(help="An MNIST, CIFAR-10 or image folder; or an array, CSV or Parquet file."),
    ],
    out: Annotated[Path, Option(help="The run folder. The same command resumes it.")],
    weights: Annotated[Path | None, _option("Model", "Weights for the architecture.")] = None,
    trust: Annotated[bool, _option("Model", "Load files that can run code.", "--trust")] = False,
    output: Annotated[
        str | None, _option("Model", "logits, probabilities, log_probabilities or labels.")
    ] = None,
    mean: Annotated[
        str | None, _option("Model", "Subtract these, one a channel: 0.5,0.5,0.5.")
    ] = None,
    std: Annotated[str | None, _option("Model", "Then divide by these.")] = None,
    bounds: Annotated[str | None, _option("Model", "Clip the model's input: 0,1.")] = None,
    points: Annotated[str | None, _option("Data", "Which points: 0:100,250. Default: all.")] = None,
    split: Annotated[str, _option("Data", "test or train, for official data sets.")] = "test",
    labels: Annotated[Path | None, _option("Data", "A file of labels, one a point.")] = None,
    label_column: Annotated[str | None, _option("Data", "A table's column of labels.")] = None,
    predicted: Annotated[
        bool, _option("Data", "Take the model's predictions as the labels.", "--predicted")
    ] = False,
    classes: Annotated[
        str | None, _option("Data", "Class names in the model's order: a,b.")
    ] = None,
    decimal: Annotated[str | None, _option("Data", "A CSV file's decimal mark.")] = None,
    image_size: Annotated[
        int | None, _option("Data", "Resize and crop images to this side.", min=1, max=1024)
    ] = None,
    volume: Annotated[float | None, _option("Measurement", "The wanted μ. Default: 0.01.")] = None,
    radius: Annotated[
        float | None, _option("Measurement", "A radius, in place of --volume.")
    ] = None,
    rtol: Annotated[float, _option("Measurement", "The relative standard error of τ.")] = 0.05,
    seed: Annotated[int, _option("Measurement", "Fixes the random numbers.")] = 0,
    steps: Annotated[int | None, _option("Measurement", "A walk, not continuous time.")] = None,
    method: Annotated[str, _option("Measurement", "adaptive, or plain: the paper's.")] = "adaptive",
    target: Annotated[
        str | None, _option("Measurement", "Only these classes are wrong: 3,8.")
    ] = None,
    max_evaluations: Annotated[int | None, _option("Measurement", "The most a point.")] = None,
    device: Annotated[str | None, _option("Machines", "cpu or cuda. Default: cuda if any.")] = None,
    batch_size: Annotated[int | None, _option("Machines", "Default: chosen for the model.")] = None,
    workers: Annotated[
        int | None, _option("Machines", "Local worker processes, one a GPU.", min=1, max=1024)
    ] = None,
    scheduler: Annotated[str | None, _option("Machines", "A Dask scheduler's address.")] = None,
) -> None:
    """Measure ψ, μ and τ of a model at data points, and save them in a run folder."""
    with plain_messages("Stopped. The finished points are kept; run the same command to go on."):
        network = load_model(model, weights, trust)
        table = TableOptions(
            label_column,
            decimal and one_of("--decimal", decimal, (".", ",")),
            [str(name) for name in getattr(network, "feature_names_in_", ())],
        )
        split = one_of("--split", split, ("test", "train"))
        reading = ReadOptions(split, trust, table, _framing(network, image_size))
        source = read_data(data, reading)
        if source.count == 0:
            raise InputError(f"{data} holds no points. Check the file.")
        if labels is not None:
            source = source.with_labels(read_labels(labels, reading))
        if predicted:
            source = replace(source, read_labels=None, classes=None)
        positions = parse_points(points, source.count)
        name = model if weights is None else f"{model} ({weights.name})"
        provenance = Provenance(name, data.name, _file_digest(Path(model)), _data_digest(source))
        with cluster(workers, scheduler, device) as executor:
            result = measure_from(
                provenance,
                network,
                source if points is None else source.only(positions),
                None,
                volume=volume,
                radius=radius,
                rtol=rtol,
                seed=seed,
                steps=steps,
                method=method,
                bounds=parse_numbers("--bounds", bounds),
                target=parse_names(target),
                indices=None if points is None else positions,
                classes=parse_names(classes),
                output=output,
                mean=parse_numbers("--mean", mean),
                std=parse_numbers("--std", std),
                max_evaluations=max_evaluations,
                device=device,
                batch_size=batch_size,
                out=out,
                executor=executor,
                progress=True,
            )
        print(f"{result.summary()}\nSaved in {out}.")


def _framing(network: Any, side: int | None) -> Framing:
    channels = getattr(network, "input_shape", (None,))[0]
    channels = channels if channels in (1, 3) else None
    if isinstance(network, HubClassifier):
        return Framing(side or network.input_shape[-1], network.crop_share, channels)
    return Framing(side, channels=channels)


def _file_digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _data_digest(source: Source) -> str:
    """From the first points, so that it tells data sets apart whichever points are chosen."""
    first = source.points(np.arange(min(source.count, 4)))
    return hashlib.sha256(first.astype("<f4").tobytes()).hexdigest()[:32]
