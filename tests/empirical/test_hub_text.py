"""Sentences and Hugging Face models: what is measured is what the user meant."""

import pytest
import torch
import transformers
from torch import nn

import empirical
from empirical import InputError, MeasurementWarning
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.sentences import read_sentences
from empirical._inputs.model.tokens import TextClassifier

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "good", "dull", "film"]
SENTENCES = ["dull", "a good film a good film"]
WIDTH = 8
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny(kind="bert", words=WORDS, **settings):
    torch.manual_seed(0)
    usual = {"vocab_size": len(words), "intermediate_size": 8, "initializer_range": 0.5}
    config = transformers.AutoConfig.for_model(kind, pad_token_id=0, **SIZES | usual | settings)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    vocabulary = {word: k for k, word in enumerate(words)}
    return TextClassifier(model, transformers.DistilBertTokenizer(vocab=vocabulary))


def distances(model, inputs, labels=None):
    return empirical.boundary_distance(model, inputs, labels, steps=3)


def test_labelled_sentences_keep_their_labels():
    model = tiny()
    paired = distances(model, list(zip(SENTENCES, [1, 0], strict=True)))
    assert paired.table.equals(distances(model, SENTENCES, [1, 0]).table)


def test_pairs_of_sentences_are_not_measured_one_by_one(tmp_path):
    with pytest.raises(InputError, match=r"holds 2 values.*tokenizer\(firsts, seconds\)"):
        distances(tiny(), [tuple(SENTENCES)] * 3)
    with pytest.raises(InputError, match="names several columns"):
        read_sentences(tmp_path / "pairs.csv", TableOptions(columns=["first", "second"]))


@pytest.mark.parametrize("kind", ["fnet", "nystromformer"])
def test_a_model_that_sees_padding_takes_one_length_at_a_time(kind):
    """The first takes no attention mask, and the second mixes tokens in spite of it."""
    model = tiny(kind)
    with pytest.raises(InputError, match="Padding a sentence changes"):
        distances(model, SENTENCES)
    assert len(distances(model, ["dull", "good"]).table) == 2


def test_rounding_in_a_single_small_score_is_not_taken_for_an_effect_of_padding():
    model = tiny(num_labels=1)
    score = model.model(**model.tokenizer(SENTENCES[:1], return_tensors="pt")).logits
    model.model.classifier.bias.data -= score.item() - 1e-4
    assert len(distances(model, SENTENCES).table) == 2


@pytest.mark.parametrize(
    ("kind", "settings", "layer"),
    [
        ("longformer", {"attention_window": 16}, "word_embeddings"),
        ("xlm", {"pad_index": 0, "init_std": 0.5}, "transformer.embeddings"),
    ],
)
def test_only_the_embeddings_of_the_words_move(kind, settings, layer):
    run = empirical.measure(tiny(kind, **settings), SENTENCES[:1], radius=1, max_evaluations=50)
    assert run.manifest["dim"] == 3 * WIDTH
    assert run.manifest["settings"]["noise"]["name"].endswith(layer)


@pytest.mark.parametrize("task", ["multi_label_classification", "regression"])
def test_a_head_that_chooses_no_class_is_warned_of(task):
    with pytest.warns(MeasurementWarning, match=f"problem_type is {task}"):
        distances(tiny(num_labels=3, problem_type=task), SENTENCES[:1])


def test_a_folder_refuses_further_sentences_from_another_tokenizer(tmp_path):
    def measure(words, index):
        options = {"radius": 1, "max_evaluations": 50, "indices": [index], "out": tmp_path}
        empirical.measure(tiny(words=words), SENTENCES[:1], **options)

    measure(WORDS, 0), measure(WORDS, 1)
    with pytest.raises(InputError, match="the tokenizer differs"):
        measure([*WORDS[:4], *WORDS[:3:-1]], 2)


class Around(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids, **keywords):
        return self.inner(ids, **keywords)


class WithOwnMask(Around):
    def forward(self, ids, mask=None, **_ignored):
        return self.inner(ids, attention_mask=mask)


class OnlyOwnMask(Around):
    def forward(self, ids, mask=None):
        return self.inner(ids, attention_mask=mask)


def at_words(model, inputs, layer="word_embeddings"):
    found = empirical.boundary_distance(model, inputs, steps=3, noise=empirical.Noise.layer(layer))
    return found.table["distance"].tolist()


def test_a_tokenizer_s_mask_reaches_a_wrapped_model_or_its_loss_is_warned_of():
    text = tiny()
    encoded = text.tokenizer(SENTENCES, padding=True, return_tensors="pt")
    expected = at_words(text.model, encoded)
    assert at_words(Around(text.model), encoded) == pytest.approx(expected, rel=1e-3)
    only_own = OnlyOwnMask(text.model)
    for wrapped in (only_own, Around(only_own), WithOwnMask(text.model)):
        with pytest.warns(MeasurementWarning, match="without its argument 'mask'"):
            assert at_words(wrapped, encoded) != pytest.approx(expected, rel=1e-3)


def test_a_data_set_of_a_tokenizer_s_outputs_is_read():
    text = tiny()
    rows = [{**text.tokenizer(each), "label": k} for k, each in enumerate(SENTENCES)]
    assert distances(text, rows).table.equals(distances(text, SENTENCES, [0, 1]).table)


def test_torch_s_own_encoder_is_measured_with_its_padding_masked():
    class Encoder(nn.Module):
        def __init__(self, nested):
            super().__init__()
            torch.manual_seed(0)
            layer = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)
            self.words, self.head = nn.Embedding(20, 6, padding_idx=0), nn.Linear(6, 2)
            self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=nested)

        def forward(self, ids):
            return self.head(self.encoder(self.words(ids), src_key_padding_mask=ids == 0)[:, 0])

    ids = [[3, 4, 5], [7, 8, 9, 10, 11]]
    expected = at_words(Encoder(nested=False), ids, "words")
    assert at_words(Encoder(nested=True), ids, "words") == pytest.approx(expected, rel=1e-3)
    with pytest.raises(InputError, match="enable_nested_tensor=False"):
        at_words(Encoder(nested=True), ids, "layers.0")


@pytest.mark.parametrize("takes_mask", [False, True])
def test_a_wrapper_gets_only_the_keywords_that_the_module_within_takes(takes_mask):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(20, 6, padding_idx=0), nn.Linear(6, 2)

        def forward(self, ids):
            return self.head(self.words(ids).sum(1))

    class Mean(Bag):
        def forward(self, ids, attention_mask):
            return self.head(self.words(ids).sum(1) / attention_mask.sum(1, keepdim=True).clip(1))

    torch.manual_seed(0)
    model, ids = (Mean if takes_mask else Bag)(), torch.tensor([[3, 4, 0], [7, 8, 9]])
    encoded = {"input_ids": ids, "attention_mask": (ids > 0).long(), "token_type_ids": 0 * ids}
    expected = at_words(model, encoded, "words")
    assert at_words(Around(model), encoded, "words") == pytest.approx(expected, rel=1e-3)
