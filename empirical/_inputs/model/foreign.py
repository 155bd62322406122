"""Models of other libraries, as functions of a numpy batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from empirical._errors import InputError, brief, import_extra
from empirical._inputs.model.fitted import known_columns, object_columns
from empirical._inputs.model.outputs import Output
from empirical._inputs.model.returned import NoScoresError

INTEGER_INPUTS = (
    "The model takes integer inputs, but Brownian motion needs real ones. Put the noise on the "
    "embedding: pass the torch module with noise=empirical.Noise.layer(name) (--noise layer:NAME). "
    "A job that has no such option, such as compression, needs the layers after the embedding as "
    "its model, and the embeddings as its inputs."
)
Decoder = Callable[[np.ndarray], pd.DataFrame]
"""Gives a table its text back."""
_ONNX_TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}


def is_estimator(model: Any) -> bool:
    """Whether the model follows scikit-learn's interface."""
    is_fitted = hasattr(model, "classes_")
    return (
        hasattr(model, "predict") and (is_fitted or hasattr(model, "fit")) and not callable(model)
    )


def is_classifier(model: Any) -> bool:
    """Whether it is a fitted estimator with one set of classes."""
    classes = getattr(model, "classes_", None) if is_estimator(model) else None
    return classes is not None and len(classes) > 0 and np.ndim(classes[0]) == 0


class ScikitModel:
    """A fitted scikit-learn classifier. A call gives its decisions, as class numbers."""

    def __init__(self, estimator: Any, decode: Decoder | None = None) -> None:
        kind = type(estimator).__name__
        if getattr(estimator, "classes_", None) is None or not len(estimator.classes_):
            raise InputError(
                f"This {kind} is not a fitted classifier: it has no classes_. Call fit first, or "
                "pass a function that turns its predictions into classes."
            )
        if np.ndim(estimator.classes_[0]) > 0:
            raise self._several_labels(kind)
        self.estimator, self.decode = estimator, decode
        self.classes = np.asarray(estimator.classes_).tolist()
        self.columns = known_columns(estimator)
        self.objects = object_columns(estimator)
        outputs: dict[str, Output] = {
            "decision_function": "logits",
            "predict_proba": "probabilities",
        }
        self.outputs = {name: outputs[name] for name in outputs if hasattr(estimator, name)}

    @property
    def votes(self) -> bool:
        """Whether it is an SVC whose votes can tie, in regions too small for probes to find."""
        last = getattr(self.estimator, "best_estimator_", self.estimator)
        last = last[-1] if hasattr(last, "steps") else last
        return len(self.classes) > 2 and not getattr(last, "break_ties", True)

    def table(self, inputs: np.ndarray) -> pd.DataFrame | np.ndarray:
        """The points in the form on which the estimator was fitted."""
        if self.decode:
            frame = self.decode(inputs)
            if not self.columns:
                return frame.to_numpy()
            frame = frame.set_axis(self.columns, axis=1)
        elif self.columns:
            frame = pd.DataFrame(inputs, columns=self.columns)
        else:
            return inputs
        return frame.astype(dict.fromkeys(self.objects, object)) if self.objects else frame

    def _ask(self, method: str, inputs: np.ndarray) -> np.ndarray:
        return getattr(self.estimator, method)(self.table(inputs))

    decision_function = partialmethod(_ask, "decision_function")
    predict_proba = partialmethod(_ask, "predict_proba")

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        labels = self._ask("predict", inputs)
        if np.asarray(labels).dtype.kind == "f" and not self.outputs:
            values = np.ravel(labels)
            if ((values % 1 > 0) & ~np.isin(values, self.classes)).any():
                raise NoScoresError(
                    f"The predict method of this {type(self.estimator).__name__} returns scores, "
                    "not classes. Pass model.predict as the model."
                )
        if np.prod(np.shape(labels)[1:]) > 1:
            raise self._several_labels(type(self.estimator).__name__)
        codes = pd.Index(self.classes).get_indexer(np.ravel(labels))
        # An answer that is no class, such as an abstention, is wrong for every label.
        return np.where(codes < 0, len(self.classes), codes)

    @staticmethod
    def _several_labels(kind: str) -> InputError:
        return InputError(
            f"This {kind} predicts several labels for a point, and a boundary needs one. Pass a "
            "function that returns one of them, such as lambda x: model.predict(x)[:, 0]."
        )


@dataclass(frozen=True)
class TableFunction:
    """A function of a DataFrame that has columns of text."""

    function: Callable[[pd.DataFrame], Any]
    decode: Decoder

    def __call__(self, inputs: np.ndarray) -> Any:
        return self.function(self.decode(inputs))


class OnnxModel:
    """An ONNX graph with one input, on the CPU, from a file, bytes or a session."""

    def __init__(self, source: Any) -> None:
        self._session = source
        if isinstance(source, str | bytes):
            runtime = import_extra("onnxruntime", "onnx", "An ONNX model")
            settings = runtime.SessionOptions()
            settings.intra_op_num_threads = torch.get_num_threads()  # Workers share the cores.
            settings.log_severity_level = 4  # Errors arrive as exceptions.
            self._session = runtime.InferenceSession(source, settings, ["CPUExecutionProvider"])
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            names = ", ".join(item.name for item in inputs)
            raise InputError(f"The ONNX model takes {names}. Export it with a single input.")
        self._input = inputs[0]
        if self._input.type not in _ONNX_TYPES:
            raise InputError(f"The ONNX input is a {self._input.type}. {INTEGER_INPUTS}")
        sizes = [size if isinstance(size, int) and size > 0 else None for size in self._input.shape]
        self.batch_size, self.input_shape = sizes[0] if sizes else None, tuple(sizes[1:])
        self._names = [item.name for item in self._session.get_outputs()]
        self.classes: list[Any] | None = None
        """The keys of its map of probabilities, once a call has returned one."""

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        """As bytes, since a worker on another machine cannot see the file."""
        path = self._session._model_path
        return OnnxModel, (_whole_graph(Path(path)) if path else self._session._model_bytes,)

    def __call__(self, inputs: np.ndarray) -> dict[str, Any]:
        feed = {self._input.name: inputs.astype(_ONNX_TYPES[self._input.type], copy=False)}
        outputs = dict(zip(self._names, self._session.run(None, feed), strict=True))
        for name, rows in outputs.items():
            if isinstance(rows, list) and rows and isinstance(rows[0], dict):
                self.classes = list(rows[0])
                outputs[name] = np.array([list(row.values()) for row in rows], np.float32)
        return outputs


def _whole_graph(path: Path) -> bytes:
    """The file, with any weights that lie in other files moved into it."""
    try:
        graph = path.read_bytes()
        if b"location" not in graph:  # The key under which a tensor names its file.
            return graph
        onnx = import_extra("onnx", "onnx", "Sending an ONNX model with external data to workers")
        return onnx.load(path).SerializeToString()
    except InputError:
        raise
    except Exception as error:  # protobuf's errors have no common type.
        raise InputError(
            f"{path} cannot be sent to workers in one piece of at most 2 GB ({brief(error)}). Run "
            "without workers."
        ) from error
