"""Classifiers of images and of text from the Hugging Face hub, timm's among them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from empirical._errors import InputError, brief, import_extra
from empirical._inputs.model.tokens import TextClassifier


class HubClassifier(nn.Module):
    """Takes RGB images in [0, 1]; the checkpoint's own normalisation is inside.

    A processor frames a picture, and then maps each pixel's colour affinely. Paths must be
    measured between those two steps, so the map is read off the processor, from plain colours.
    """

    mixing: torch.Tensor
    offset: torch.Tensor

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__()
        self.network, self.config, self._processor = network, network.config, processor
        channels = 1 if getattr(self.config, "num_channels", 3) == 1 else 3
        blend = torch.tensor([102, 51, 204][:channels])
        colours = np.vstack([np.zeros(channels), 255 * np.eye(channels), blend]).astype(np.uint8)
        plain = [np.tile(colour, (64, 64, 1)).squeeze() for colour in colours]
        processed = torch.stack([self._processed(Image.fromarray(each)) for each in plain])
        *_, height, width = self.input_shape = tuple(processed.shape[1:])
        black, *primaries, blended = processed[:, :, height // 2, width // 2]
        mixing = torch.stack(primaries, dim=1) - black[:, None]
        if not (black + mixing @ (blend / 255) - blended).abs().max() <= mixing.abs().max() / 255:
            raise self._not_affine()
        self.register_buffer("mixing", mixing, persistent=False)
        self.register_buffer("offset", black, persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(pixel_values=self._normalised(images)).logits

    def framed(self, picture: Image.Image) -> np.ndarray:
        """The bytes that this model turns into what the processor makes of the picture."""
        wanted = self._processed(picture)
        unmixed = torch.einsum(
            "ij,jhw->ihw", self.mixing.inverse(), wanted - self.offset.view(-1, 1, 1)
        )
        pixels = (255 * unmixed).round().clamp(0, 255)
        if (255 * unmixed - pixels).abs().max() > 1:
            raise self._not_affine()
        return pixels.byte().numpy()

    def framed_size(self, height: int, width: int) -> tuple[int, ...]:
        """The height and width that the processor gives to a picture of this size."""
        blank = Image.new("L" if len(self.offset) == 1 else "RGB", (width, height))
        return tuple(self._processed(blank).shape[1:])

    def _not_affine(self) -> InputError:
        return InputError(
            f"{type(self._processor).__name__} does more than frame a picture and normalise its "
            "colours. Apply it yourself, and measure the network on the result, in Python."
        )

    def _normalised(self, images: torch.Tensor) -> torch.Tensor:
        return functional.conv2d(images, self.mixing[:, :, None, None], self.offset)

    def _processed(self, picture: Image.Image) -> torch.Tensor:
        return self._processor(picture, return_tensors="pt")["pixel_values"][0].float()


def cautions_for(model: Any, shape: tuple[int, ...], has_stated_score: bool) -> Iterator[str]:
    """How measuring a Hugging Face model on inputs of this shape differs from its usual use.

    ``has_stated_score`` says that the model returns one score, whose meaning the user has stated.
    """
    if isinstance(model, HubClassifier) and (usual := model.framed_size(*shape[-2:])) != shape[-2:]:
        yield (
            "The model gets images of {}×{} pixels, which its own processor would make {}×{}, so "
            "it may predict otherwise than usual. The processor is applied only to image files "
            "that are read without --image-size."
        ).format(*shape[-2:], *usual)
    task = getattr(getattr(model, "config", None), "problem_type", None)
    if task in ("multi_label_classification", "regression") and not has_stated_score:
        yield (
            f"The model's problem_type is {task}, but it is measured as if it chose one class: "
            "that of the highest score, or of the sign of a single score. To measure one label or "
            "threshold, make the model return only that score, and pass output='logits'."
        )


def load_from_hub(name: str) -> HubClassifier | TextClassifier:
    transformers = import_extra("transformers", "hf", "A Hugging Face model")
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        is_text = any(
            kind.endswith("ForSequenceClassification") for kind in config.architectures or ()
        )
        kind = (
            "AutoModelForSequenceClassification" if is_text else "AutoModelForImageClassification"
        )
        network, loading = getattr(transformers, kind).from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        reader = transformers.AutoTokenizer if is_text else transformers.AutoImageProcessor
        processor = reader.from_pretrained(name, trust_remote_code=False)
        model = (TextClassifier if is_text else HubClassifier)(network, processor)
    except InputError:
        raise
    except Exception as error:  # Network, name and format errors have no common type.
        raise InputError(
            f"hf:{name} cannot be loaded ({brief(error)}). {_remedy(error)}"
        ) from error
    if untrained := [k for k in loading["missing_keys"] if "num_batches_tracked" not in k]:
        raise InputError(
            f"hf:{name} has no weights for {', '.join(sorted(untrained)[:4])}, so it is not a "
            "trained classifier. Choose a checkpoint that classifies images or text."
        )
    return model


def _remedy(error: Exception) -> str:
    if isinstance(error, OSError):
        return "Check the name and your connection."
    if missing := re.search(r"\b(timm|torchvision)\b", str(error), re.IGNORECASE):
        return f"It needs another package. Run: pip install {missing[0].lower()}"
    return "Choose a checkpoint that classifies images or text."
