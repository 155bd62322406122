"""Models of text, whose inputs are sentences or token ids."""

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from empirical._engine.ambient import default_device_for
from empirical._errors import InputError
from empirical._inputs.data.objects import as_source
from empirical._inputs.data.source import Source, as_array, from_array, label_key
from empirical._inputs.model.layers import Wrapper
from empirical._inputs.model.returned import arrays_in
from empirical._inputs.model.tuning import same_scores

# Ids travel as floats in this unit. They stay exact, and do not dwarf the layer's values.
ID_UNIT = 2.0**-24
_IDS, _MASK, _TYPES = "input_ids", "attention_mask", "token_type_ids"
_NOT_WORDS = re.compile(r"(^|[._])(pos|position(s|al)?|wpe|types?)(_|$)", re.IGNORECASE)


@dataclass(frozen=True)
class TextClassifier:
    """It has the two attributes that are used of a Hugging Face pipeline."""

    model: Any
    tokenizer: Any


@dataclass(frozen=True)
class Tokens:
    source: Source
    """What the user gave, for its labels and notes."""
    columns: dict[str, np.ndarray]
    """The ids, the attention mask, and any token types. Each has a row a point."""
    words: list[list[str]] | None = None
    lengths: list[int] | None = None
    """Of the rows before we padded them, if we did."""
    tokenizer_digest: str | None = None
    has_own_mask: bool = False
    """Whether the attention mask came from a tokenizer or the user, and not from the padding id."""

    def rows(self, positions: np.ndarray) -> np.ndarray:
        return np.stack([each[positions] for each in self.columns.values()], axis=1) * ID_UNIT

    def is_token(self, position: int) -> np.ndarray:
        return self.columns[_MASK][position] > 0

    def example(self) -> np.ndarray:
        """The longest sentences, with a mask that hides nothing."""
        # A model may take zeros for padding without declaring it.
        lengths = [-np.count_nonzero(self.columns[name], axis=1) for name in (_IDS, _MASK)]
        rows = self.rows(np.resize(np.lexsort(lengths), 3))
        rows[:, 1] = ID_UNIT
        return rows


class TokenModel(Wrapper):
    """Takes the rows of `Tokens`. Any real numbers are read as some valid ids, as probes need."""

    largest: Tensor

    def __init__(self, network: nn.Module, tokens: Tokens) -> None:
        super().__init__(network)
        self.keywords = {
            name: k
            for k, name in enumerate(tokens.columns)
            if k and _takes(network, name, tokens.has_own_mask)
        }
        self.padding = _padding_id(network) or 0
        end = getattr(network.config, "eos_token_id", None) if has_decoder(network) else None
        self.has_encoder = any(isinstance(k, nn.TransformerEncoder) for k in network.modules())
        self.refuses_blanks = False
        self.end = end if all(end in row for row in tokens.columns[_IDS]) else None
        largest = torch.tensor([[max(each.max(), 1)] for each in tokens.columns.values()])
        self.register_buffer("largest", largest, persistent=False)

    @property
    def drops_padding(self) -> bool:
        return hasattr(self.network, "config") and _MASK in self.keywords

    def drop_refused_keywords(self, example: Tensor) -> None:
        """A ``forward`` that takes any keyword may hand it to a module that does not."""
        while True:
            try:
                self(example)
                return
            except TypeError as error:
                if not (refused := [key for key in self.keywords if repr(key) in str(error)]):
                    raise
                del self.keywords[refused[0]]

    def try_a_blank(self, example: Tensor) -> None:
        """A probe may be all padding, which a recurrent model that packs its sentences refuses."""
        if any(isinstance(part, nn.RNNBase) for part in self.network.modules()):
            blank = example.clone()
            blank[0, 0], blank[0, 1] = self.padding * ID_UNIT, 0
            try:
                self(blank)
            except Exception:  # A user's model can raise anything.
                self.refuses_blanks = True

    def forward(self, inputs: Tensor) -> Any:
        values = (inputs / ID_UNIT).clamp(0, 1 / ID_UNIT).round().long().minimum(self.largest)
        if self.drops_padding or self.refuses_blanks:
            values[:, 1, 0] |= values[:, 1].sum(dim=1) == 0
        if self.drops_padding:
            values[:, 0] = values[:, 0].where(values[:, 1] > 0, self.padding)
            values = values[:, :, : int(values[:, 1].any(dim=0).nonzero().max()) + 1]
        # torch's encoder fails if a whole batch is padding. A model that packs fails if one row is.
        if self.has_encoder or self.refuses_blanks:
            is_blank = (values[:, 0] == self.padding).all(dim=1)
            if not self.refuses_blanks:
                is_blank = is_blank & (values[:, 1] == 0).all(dim=1)
            values[:, 0, 0] = values[:, 0, 0].where(~is_blank, int(self.padding == 0))
        if self.end is not None:  # A decoder classifies at this token, which a probe may lack.
            values[:, 0, 0] = values[:, 0, 0].where((values[:, 0] == self.end).any(dim=1), self.end)
        keywords = {key: values[:, k] for key, k in self.keywords.items()}
        with default_device_for(inputs):
            return self.network(values[:, 0], **keywords)

    def check_padding(self, tokens: Tokens, on_device: Callable[[np.ndarray], Tensor]) -> None:
        """Refuse if the padding that we add or drop changes what the model returns."""
        mask = tokens.columns[_MASK]
        ends = mask.shape[1] - (mask[:, ::-1] > 0).argmax(axis=1)
        lengths = ends.tolist() if self.drops_padding else tokens.lengths
        if not lengths or min(lengths) == mask.shape[1]:
            return
        # Beside the longest sentence, the shortest keeps the most padding.
        rows = on_device(tokens.rows(np.array([*[np.argmin(lengths)] * 2, np.argmax(lengths)])))
        try:
            plain = arrays_in(self(rows[:2, :, : min(lengths)]), 2)
        except Exception:  # A model that takes only one length needs the padding.
            return
        # One row with both sentences' scores has a spread even if the model returns one score.
        pairs = (
            (torch.cat([plain[place][0], ours[2]])[None], torch.cat([ours[0], ours[2]])[None])
            for place, ours in arrays_in(self(rows), 3).items()
            if plain[place].shape[1:] == ours.shape[1:]
        )
        if not all(starmap(same_scores, pairs)):
            own = "" if self.drops_padding else " You can also pad the token ids as in training."
            raise InputError(
                "Padding a sentence changes the model's scores. Make the model ignore its padding, "
                f"or measure sentences of one length at a time.{own}"
            )


def _takes(network: nn.Module, name: str, is_given: bool) -> bool:
    """A tokenizer's own columns also go to a ``forward`` that takes any keyword."""
    taken = inspect.signature(network.forward).parameters
    return name in taken or (is_given and any(k.kind == k.VAR_KEYWORD for k in taken.values()))


def unpassed_mask(model: TokenModel, tokens: Tokens) -> str | None:
    """A warning, if the model may want the attention mask under another name."""
    was_refused = _takes(model.network, _MASK, is_given=True) and _MASK not in model.keywords
    modules = model.network.modules() if was_refused else [model.network]
    taken = (name for each in modules for name in inspect.signature(each.forward).parameters)
    names = [name for name in taken if "mask" in name]
    is_needed = tokens.has_own_mask and not tokens.columns[_MASK].all()
    if not (names and is_needed) or (_MASK in names and not was_refused):
        return None
    return (
        f"The model is called without its argument {names[0]!r}, so it may attend to the padding. "
        f"To give it the tokenizer's mask, wrap it in a module whose forward takes {_MASK}."
    )


def unmarked_padding(network: nn.Module, tokens: Tokens) -> str | None:
    """A warning, if a sentence ends in a run of zeros that nothing declares to be padding."""
    zeros = (tokens.columns[_IDS] == 0) & (tokens.columns[_MASK] > 0)
    is_unmarked = not tokens.has_own_mask and _padding_id(network) is None
    if not (is_unmarked and zeros.shape[1] > 2 and zeros[:, -2:].all(axis=1).any()):
        return None
    return (
        "Some sentences end in several tokens with the id 0, which the noise moves like any other. "
        "If they are padding, give the embedding a padding_idx, or pass an attention mask."
    )


def network_of(model: Any) -> Any:
    return model.model if has_tokenizer(model) else model


def has_tokenizer(model: Any) -> bool:
    return getattr(model, "tokenizer", None) is not None and hasattr(model, "model")


def has_decoder(network: Any) -> bool:
    """Whether it reads the tokens a second time, as BART and T5 do."""
    return bool(getattr(getattr(network, "config", None), "is_encoder_decoder", False))


def word_embedding(network: Any) -> str | None:
    """The name of the embedding that a Hugging Face model states, or else of the first one.

    Those whose names suggest positions or token types come last.
    """
    layers = network.named_modules() if isinstance(network, nn.Module) else ()
    names = {layer: name for name, layer in layers if isinstance(layer, nn.Embedding)}
    with suppress(AttributeError, KeyError, NotImplementedError):
        # An encoder and a decoder share their weights with an embedding that is never called.
        reader = network.get_encoder() if has_decoder(network) else network
        return names[reader.get_input_embeddings()]
    return min(names.values(), key=lambda name: bool(_NOT_WORDS.search(name)), default=None)


def read_tokens(model: Any, inputs: Any) -> Tokens | None:
    """None unless the model has an embedding, and the inputs are sentences or whole numbers."""
    if word_embedding(network := network_of(model)) is None:
        return None
    if _holds_encoded_rows(inputs):
        rows = [inputs[k] for k in range(len(inputs))]
        inputs = {name: [row[name] for row in rows] for name in rows[0]}
    if isinstance(inputs, Mapping) and _IDS in inputs:
        source = from_array(np.zeros(len(inputs[_IDS])), dict(inputs).get(label_key(list(inputs))))
        lengths = list(map(len, inputs[_IDS]))
        return Tokens(source, _padded(network, inputs), None, lengths, has_own_mask=_MASK in inputs)
    is_nested = isinstance(inputs, list | tuple) and inputs and not isinstance(inputs[0], tuple)
    if is_nested and as_array(inputs[0], "inputs").dtype.kind in "iu" and np.ndim(inputs[0]) == 1:
        return read_tokens(model, {_IDS: inputs})
    if isinstance(inputs, pd.DataFrame) and has_tokenizer(model):
        if inputs.shape[1] > 1:
            raise InputError("The model reads sentences. Pass one column, such as frame['text'].")
        inputs = inputs.iloc[:, 0]
    if isinstance(inputs, list) and inputs and all(map(_is_labelled_sentence, inputs)):
        sentences, labels = zip(*inputs, strict=True)
        inputs = from_array(np.array(sentences, object), list(labels))
    source = as_source([inputs] if isinstance(inputs, str) and has_tokenizer(model) else inputs)
    first = source.read(np.arange(min(source.count, 1)))
    if source.count and first.ndim == 2 and first.dtype.kind in "iu":
        return Tokens(source, _padded(network, {_IDS: source.read(np.arange(source.count))}))
    is_text = source.count and pd.api.types.infer_dtype(first.ravel()) == "string"
    return _tokenised(model, source) if is_text else None


def _holds_encoded_rows(inputs: Any) -> bool:
    """Whether it is a data set whose items are a tokenizer's outputs."""
    with suppress(TypeError, LookupError, NotImplementedError):
        return (
            not isinstance(inputs, Mapping)
            and isinstance(row := inputs[0], Mapping)
            and _IDS in row
        )
    return False


def _is_labelled_sentence(item: Any) -> bool:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return is_pair and isinstance(item[0], str) and isinstance(item[1], int | np.integer)


def _tokenised(model: Any, source: Source) -> Tokens:
    if not has_tokenizer(model):
        raise InputError(
            "The inputs are sentences, and the model has no tokenizer. Pass a Hugging Face "
            "pipeline as the model, or the tokenizer's output as the inputs."
        )
    # Padding to the longest sentence of the whole file lets a run be extended to any other.
    whole = source.whole or source
    sentences = whole.read(np.arange(whole.count)).ravel().tolist()
    if len(sentences) > whole.count:
        raise InputError(
            f"Each row of the inputs holds {len(sentences) // whole.count} values. Give one "
            "sentence a row, and any labels as labels=. For pairs of sentences, pass "
            "tokenizer(firsts, seconds) as the inputs."
        )
    chosen = np.arange(source.count) if source.positions is None else source.positions
    if wrong := [k for k, sentence in enumerate(sentences) if not isinstance(sentence, str)]:
        raise InputError(f"Row {wrong[0]} of the inputs is not text. Mend it or leave it out.")
    encoded = model.tokenizer(sentences, return_attention_mask=True, verbose=False)
    positions = getattr(model.model.config, "max_position_embeddings", -1)  # -1 means no limit.
    most = min(positions if positions > 0 else np.inf, model.tokenizer.model_max_length)
    lengths = np.array([len(ids) for ids in encoded[_IDS]])
    if lengths[chosen].max() > most:
        raise InputError(
            f"Sentence {chosen[lengths[chosen].argmax()]} has {lengths[chosen].max():,} tokens, "
            f"and the model takes at most {most:,}. Shorten it or leave it out."
        )
    own = {name: [rows[k] for k in chosen] for name, rows in encoded.items()}
    words = [model.tokenizer.convert_ids_to_tokens(ids) for ids in own[_IDS]]
    columns = _padded(model.model, own, lengths[lengths <= most].max())
    digest = _digest_of(model.tokenizer)
    return Tokens(source, columns, words, lengths[chosen].tolist(), digest, has_own_mask=True)


def _digest_of(tokenizer: Any) -> str:
    """Of the vocabulary, and of a sentence that shows how case and accents are treated."""
    vocabulary = ids = None
    with suppress(Exception):  # A user's tokenizer may list no words, or refuse unknown ones.
        vocabulary = sorted(tokenizer.get_vocab().items())
        ids = tokenizer("A naïve Film, 42.")[_IDS]
    return hashlib.sha256(repr((vocabulary, ids)).encode()).hexdigest()[:32]


def _padded(network: nn.Module, given: Mapping[str, Any], width: int = 0) -> dict[str, np.ndarray]:
    ids, padding = [as_array(row, "token ids") for row in given[_IDS]], _padding_id(network)
    if not ids or any(row.ndim != 1 or row.dtype.kind not in "iu" or not row.size for row in ids):
        raise InputError("The token ids must be whole numbers, with one row for each sentence.")
    width = max(width, *map(len, ids))
    takes_mask = _takes(network, _MASK, _MASK in given)
    if padding is None and not takes_mask and min(map(len, ids)) < width:
        raise InputError(
            "The sentences differ in length, and the model names no token for padding. Give its "
            "embedding a padding_idx, or measure sentences of one length at a time."
        )

    def filled(rows: Sequence[Any], value: int) -> np.ndarray:
        arrays = (as_array(row, "token ids").astype(np.int64) for row in rows)
        return np.stack(
            [np.pad(row, (0, width - len(row)), constant_values=value) for row in arrays]
        )

    columns = {
        _IDS: filled(ids, padding or 0),
        _MASK: filled(given[_MASK] if _MASK in given else [row != padding for row in ids], 0),
    }
    size = max(each.num_embeddings for each in network.modules() if isinstance(each, nn.Embedding))
    if columns[_IDS].min() < 0 or columns[_IDS].max() >= size:
        raise InputError(
            f"The token ids run from {columns[_IDS].min()} to {columns[_IDS].max()}, and the "
            f"model knows {size:,} tokens. Use the model's own tokenizer."
        )
    return columns | ({_TYPES: filled(given[_TYPES], 0)} if _TYPES in given else {})


def _padding_id(network: nn.Module) -> int | None:
    stated = getattr(getattr(network, "config", None), "pad_token_id", None)
    own = network.get_submodule(word_embedding(network) or "").padding_idx
    return own if stated is None else stated  # type: ignore[return-value]
