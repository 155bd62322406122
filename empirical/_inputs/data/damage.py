"""Turn the many ways in which a damaged file fails into one message that names it."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from scipy.io.matlab import MatReadError

from empirical._errors import InputError, brief

_GENERAL = (ValueError, OSError, EOFError, OverflowError, NotImplementedError)
_OF_FORMATS = (zlib.error, zipfile.BadZipFile, SafetensorError, MatReadError)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    try:
        yield
    except InputError:
        raise
    except _GENERAL + _OF_FORMATS as error:
        remedy = "Save or fetch it again."
        if "object" in str(error).lower():  # As pandas keeps text. Reading it would unpickle it.
            remedy = "Convert the array with astype(str) or astype(float), and save it again."
        raise InputError(
            f"{path} is truncated, damaged or not plain numbers ({brief(error)}). {remedy}"
        ) from error
