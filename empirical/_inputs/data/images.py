"""Folders of images, one subfolder a class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageOps

from empirical._errors import InputError, brief, warn
from empirical._inputs.data.source import SPLIT_NOTE, Source, listed

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_NUMBERED = (
    "The folders' names are read as the numbers of the classes. torchvision's ImageFolder sorts "
    "them as text instead, so for a model trained with it, pass --classes 0,1,10,… in that order."
)


@dataclass(frozen=True)
class Framing:
    """How to bring a picture to the model's size. By default it is left as it is."""

    side: int | None = None
    """The side of a square crop of the centre."""
    channels: int | None = None
    processor: Callable[[Image.Image], np.ndarray] | None = None
    """The model's own way from a picture to its pixels, used unless a side is given."""


def is_image(path: PurePath) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_images(path: Path, framing: Framing, split: str = "test") -> Source:
    notes = []
    if (chosen := _split_folder(path, split)) is not None:
        path, notes = chosen, [SPLIT_NOTE.format(split)]
    found = [path] if path.is_file() else sorted(_files_under(path))
    files = list(filter(is_image, found))
    if not files:
        raise InputError(
            f"{path} holds no images, and no MNIST, CIFAR-10 (binary version) or SVHN files of "
            "this split. Name a data file, or a folder with one subfolder of images a class."
        )
    channels = framing.channels or _channels(files)
    first = _load(files[0], framing, channels)

    def read(rows: np.ndarray) -> np.ndarray:
        images = [_load(files[row], framing, channels) for row in rows]
        for row, image in zip(rows, images, strict=True):
            if image.shape != first.shape:
                raise InputError(
                    f"{files[row]} has shape {image.shape} and {files[0]} has {first.shape}. Pass "
                    "--image-size to resize and crop them alike."
                )
            if image.dtype != first.dtype:
                raise InputError(
                    f"{files[row]} has {image.dtype} pixels and {files[0]} has {first.dtype}. Save "
                    "them at one depth."
                )
        return np.stack(images)

    if framing.side:
        notes.append(f"Images are resized to {framing.side}×{framing.side}.")
    elif framing.processor:
        notes.append("Images are framed by the model's own processor; --image-size overrides this.")
    if others := sorted({file.suffix for file in found if not is_image(file)} - {""}):
        notes.append(f"Files that end in {listed(others)} are not read as images.")
    if channels == 1 and not (framing.channels or framing.processor):
        notes.append("The images are read with one grey channel.")
    is_deep = first.dtype == np.uint16
    source = Source(len(files), read, notes=notes, has_deep_pixels=is_deep, files=files)
    if any(file.parent == path or file == path for file in files):
        return source.noting(["Not all images lie in class folders."])
    labels = np.array([file.relative_to(path).parts[0] for file in files])
    names = sorted(set(labels.tolist()))
    if len({name.lower() for name in names} & _SPLIT_NAMES) > 1:
        warn(
            f"The subfolders of {path.name} look like splits, but are read as classes. To use the "
            "classes inside one of them, name that subfolder as the data."
        )
    classes = None if all(name.isdecimal() for name in names) else names
    if classes is None and names != sorted(names, key=int):
        source = source.noting([_NUMBERED])
    return replace(source.with_labels(labels), classes=classes)


def _split_folder(folder: Path, split: str) -> Path | None:
    """If there are subfolders such as train and test, or Training and Testing."""
    folders = sorted(folder.glob("*/"), reverse=True)  # So that test wins over testing.
    inner = {each.name.lower().removesuffix("ing"): each for each in folders}
    return inner[split] if {"train", "test"} <= inner.keys() else None


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Symbolic links are followed, but not back to a folder ``above``."""
    if (real := folder.resolve()) in above:
        return
    for entry in folder.iterdir():
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from _files_under(entry, (*above, real))
        elif not entry.exists() and (is_image(entry) or not entry.suffix):
            raise InputError(f"{entry} is a link to nothing. Mend or remove it.")
        else:
            yield entry


def _channels(files: list[Path]) -> int:
    """Grey only if a spread of the files all are: photograph sets hold a few grey ones."""
    for file in files[:: max(len(files) // 16, 1)]:
        try:
            with Image.open(file) as image:
                if Image.getmodebase(image.mode) != "L":
                    return 3
        except OSError:  # Reported if the file is among the chosen points.
            continue
    return 1


def _warn_of_colour(image: Image.Image) -> None:
    is_grey = Image.getmodebase(image.mode) == "L"
    if not is_grey and np.ptp(np.asarray(image.convert("RGB")), axis=2).any():
        warn(
            "The folder is read as grey, as most of its images are, so some lose their colour. If "
            "the model takes colour, save all the images as RGB."
        )


def _load(file: Path, framing: Framing, channels: int) -> np.ndarray:
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
            # Pillow would clip deeper pixels at 255. It opens a 16-bit PGM file in 32 bits.
            is_deep = image.mode.startswith(("I", "F"))
            is_16_bit = image.mode.startswith("I;16") or (image.mode, opened.format) == ("I", "PPM")
            if is_deep:
                image = Image.fromarray(np.asarray(image, np.float32))
            else:
                if channels == 1 and not (framing.channels or framing.processor):
                    _warn_of_colour(image)
                image = image.convert("L" if channels == 1 else "RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{file} cannot be read ({brief(error)}). Replace or remove it."
        ) from error
    if framing.side:
        (width, height), short = image.size, min(image.size)
        box = ((width - short) / 2, (height - short) / 2, (width + short) / 2, (height + short) / 2)
        image = image.resize((framing.side, framing.side), Image.Resampling.BICUBIC, box)
    elif framing.processor:
        if is_deep:
            raise InputError(
                f"{file} has more than 8 bits a pixel, which the model's processor would clip. "
                "Save it in 8 bits, or pass --image-size."
            )
        return framing.processor(image)
    pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if is_16_bit:
        pixels = pixels.round().clip(0, 65535).astype(np.uint16)
    return np.repeat(pixels, channels, axis=0) if is_deep else pixels
