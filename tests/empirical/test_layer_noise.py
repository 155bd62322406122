"""Noise on a layer, and on the embeddings of sentences."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch import nn

import empirical
from empirical import InputError, Noise
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.sentences import read_sentences

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "good", "dull", "film", "<b>"]
SENTENCES = ["a good film", "dull"]


class Bypassed(nn.Module):
    """The margin is 3·h₀ + 4·h₁ + x₀, where h = relu(2x) and x bypasses the layer."""

    def __init__(self, is_traceable):
        super().__init__()
        self.first, self.last = nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False)
        self.first.weight.data, self.last.weight.data = 2 * torch.eye(2), torch.tensor([[3.0, 4]])
        self.active, self.is_traceable = nn.ReLU(inplace=True), is_traceable

    def forward(self, x):
        if not self.is_traceable and len(x) == 0:
            raise ValueError
        return self.last(self.active(self.first(x))) + x[:, :1]


@pytest.mark.parametrize("is_traceable", [True, False])
def test_what_bypasses_a_layer_keeps_its_value(is_traceable):
    model, rows = Bypassed(is_traceable), []
    model.first.register_forward_hook(lambda _layer, given, _out: rows.append(len(given[0])))
    points = np.array([[1.0, 1], [-1, 2]], np.float32)
    options = {"noise": Noise.layer("active"), "output": "logits"}
    found = empirical.boundary_distance(model, points, **options)
    assert found.table.distance.tolist() == pytest.approx([15 / 5, 15 / 5], rel=1e-3)
    assert found.points[1] == pytest.approx([-1.8, 1.6], abs=0.01)

    rows.clear()
    table = empirical.hitting_probability(model, points, time=9, **options).table
    assert (abs(table.psi - 0.31731) < 4.5 * table.psi_se).all()
    assert (sum(rows) < table.evaluations.sum() / 4) == is_traceable


def test_a_layer_that_puts_the_time_before_the_batch():
    class TimeFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps = nn.Identity()

        def forward(self, x):
            steps = self.steps(x.transpose(0, 1))
            return 3 * steps[0, :, 1] + 4 * steps[2, :, 0]

    points = np.arange(18, dtype=np.float32).reshape(3, 3, 2)
    options = {"noise": Noise.layer("steps"), "output": "logits"}
    found = empirical.boundary_distance(TimeFirst(), points, **options)
    assert found.table.distance.tolist() == pytest.approx([19 / 5, 61 / 5, 103 / 5], rel=1e-3)
    moved = np.array([[0, -0.6], [0, 0], [-0.8, 0]]) * 19 / 5
    assert found.points[0] == pytest.approx(points[0] + moved, abs=0.02)


@pytest.mark.parametrize(("hook", "distance"), [("reads", 1 / 3), ("doubles", 1)])
def test_the_model_s_own_hooks_see_the_noise_unless_they_make_the_output(hook, distance):
    class Hooked(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.kept = nn.Identity(), 0
            self.layer.register_forward_hook(getattr(self, hook))

        def reads(self, _layer, _inputs, output):
            self.kept = 2 * output

        def doubles(self, _layer, _inputs, output):
            return 2 * output

        def forward(self, x):
            return 1 + self.layer(x) + self.kept

    options = {"noise": Noise.layer("layer"), "output": "logits"}
    found = empirical.boundary_distance(Hooked(), np.zeros((1, 1), np.float32), **options)
    assert found.table.distance[0] == pytest.approx(distance, rel=1e-3)


@pytest.mark.parametrize("reads_the_state", [True, False])
def test_a_layer_whose_first_output_is_unread_is_warned_of(reads_the_state, recwarn):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(2, 3, batch_first=True)

        def forward(self, x):
            steps, state = self.rnn(x)
            return state[0] if reads_the_state else steps[:, -1]

    empirical.survey(Recurrent(), torch.ones(2, 4, 2), sigma=1, noise=Noise.layer("rnn"))
    assert any("scores do not change" in str(each.message) for each in recwarn) == reads_the_state


class Trimmed(nn.Module):
    """Its layer is only as long as the batch's longest input. The margin is the sum."""

    def __init__(self, has_words):
        super().__init__()
        self.layer = nn.Identity()
        self.words = (
            nn.Embedding.from_pretrained(torch.eye(2)[:, 1:], padding_idx=0)
            if has_words
            else nn.Identity()
        )

    def forward(self, x):
        longest = (x != 0).flatten(1).any(dim=0).sum().clamp(min=1)
        return self.layer(self.words(x[:, :longest])).sum(dim=(1, 2))


def test_a_layer_that_is_as_long_as_the_longest_input_is_never_cropped():
    options = {"noise": Noise.layer("layer"), "output": "logits"}
    lengths = np.array([1, 2, 1, 4])
    ids = (np.arange(5) < lengths[:, None]).astype(int)
    found = empirical.boundary_distance(Trimmed(True), ids, **options)
    assert list(found.table.distance) == pytest.approx(lengths**0.5, rel=1e-3)
    with pytest.raises(InputError, match="Put the longest input first"):
        empirical.boundary_distance(Trimmed(False), ids[..., None].astype(np.float32), **options)


def test_a_layer_s_noise_travels_to_workers():
    options = {"noise": Noise.layer("active"), "output": "logits", "time": 9, "rtol": 0.3}
    given = Bypassed(True), np.ones((2, 2), np.float32)
    with ThreadPoolExecutor(2) as pool:
        there = empirical.hitting_probability(*given, executor=pool, **options).table
    pd.testing.assert_frame_equal(there, empirical.hitting_probability(*given, **options).table)


class Bag(nn.Module):
    """The margin is the sum of w·e over all the positions, padding included."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(4, 2, padding_idx=0)
        self.embedding.weight.data = torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 1]])

    def forward(self, ids):
        return self.embedding(ids).sum(dim=1) @ torch.tensor([[0.0, 3], [0, 4]])


@pytest.mark.parametrize(
    "ids",
    [
        [[1, 2, 3, 3], [2]],
        torch.tensor([[1, 2, 3, 3], [0, 0, 0, 2]]),
        {"input_ids": [[1, 2, 3, 3], [2, 0]], "attention_mask": [[1, 1, 1, 1], [1, 0]]},
    ],
    ids=["ragged", "padded on the left", "with a mask"],
)
def test_padding_stays_still(ids):
    found = empirical.boundary_distance(Bag(), ids, noise=Noise.layer("embedding"), steps=10)
    assert found.table.distance.tolist() == pytest.approx([21 / (5 * 2), 4 / 5], rel=1e-3)
    assert np.count_nonzero(found.points[1].any(axis=1)) == 1


class Filtered(nn.Module):
    """Its layer puts the channels first. The margin is 1 plus the sum of the sentence's values."""

    def __init__(self, window):
        super().__init__()
        self.positions, self.words = (
            nn.Embedding(9, 1, padding_idx=1),
            nn.Embedding(4, 1, padding_idx=0),
        )
        self.filters, self.window = nn.Conv1d(1, 6, window, bias=False), window
        self.flat = nn.Flatten()
        nn.init.zeros_(self.filters.weight)

    def forward(self, ids):
        values = self.filters(self.words(ids).transpose(1, 2))
        is_token = (ids[:, None, self.window - 1 :] > 0).expand_as(values)
        return 1 + (self.flat(values) * is_token.flatten(1)).sum(dim=1)


@pytest.mark.parametrize(("window", "longest"), [(1, 5), (1, 6), (2, 6), (2, 7)])
def test_padding_stays_still_whichever_axis_runs_along_the_sentence(window, longest):
    """The layer's six channels may be as many as its positions, or as the tokens."""
    options = {"noise": Noise.layer("filters"), "rtol": 0.3, "distances": True, "output": "logits"}
    row = empirical.measure(Filtered(window), [[1, 2, 3], [2] * longest], **options).table.iloc[0]
    count = 6 * (4 - window)
    assert row.radius**2 / row.time == pytest.approx(count)
    assert row.distance == pytest.approx(count**-0.5, rel=1e-3)


def test_no_token_is_held_still_in_a_layer_that_has_merged_its_axes():
    options = {"noise": Noise.layer("flat"), "output": "logits"}
    found = empirical.boundary_distance(Filtered(1), [[1, 2], [2] * 5], **options)
    assert list(found.table.distance) == pytest.approx([12**-0.5, 30**-0.5], rel=1e-3)


def test_padding_stays_still_in_a_model_that_pads_to_its_window():
    class Windowed(Bag):
        def __init__(self):
            super().__init__()
            self.later = nn.Identity()

        def forward(self, ids):
            values = self.embedding(nn.functional.pad(ids, (0, -ids.shape[1] % 4)))
            return self.later(values).sum(dim=1)

    options = {"noise": Noise.layer("later"), "volume": 0.2, "rtol": 0.3}
    table = empirical.measure(Windowed(), [[1, 1, 1, 2], [2]], **options).table
    assert (table.radius**2 / table.time).tolist() == pytest.approx([8, 2])


def test_padding_that_nothing_declares_is_warned_of():
    model = Bag()
    model.embedding.padding_idx = None
    with pytest.warns(empirical.MeasurementWarning, match="end in several tokens with the id 0"):
        empirical.boundary_distance(model, [[1, 2, 0, 0]], noise=Noise.layer("embedding"), steps=5)


def test_a_run_takes_new_words_and_names_a_new_length(tiny_bert, tmp_path):
    def survey(*more):
        options = {"noise": Noise.layer("ffn.lin1"), "sigma": 0.3, "out": tmp_path}
        return empirical.survey(tiny_bert[1], [[2, 4, 3], *more], **options).table

    survey()
    assert len(survey([2, 7, 3])) == 2
    with pytest.raises(InputError, match="padded to 3 tokens, and these are padded to 4"):
        survey([2, 4, 7, 3])


@pytest.mark.parametrize("length", [2, 3, 4])
def test_positions_that_all_sentences_share_are_not_taken_for_a_batch(length):
    class Placed(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(9, 1, padding_idx=0), nn.Embedding(9, 1)
            nn.init.ones_(self.words.weight), nn.init.ones_(self.places.weight)

        def forward(self, ids):
            return (self.words(ids) + self.places(torch.arange(ids.shape[1]))).sum(dim=1)

    ids = np.ones((2, length), int)
    found = empirical.boundary_distance(Placed(), ids, noise=empirical.Noise.layer("words"))
    assert list(found.table["distance"]) == pytest.approx([2 * length**0.5] * 2, rel=1e-3)


def test_sentences_of_different_lengths_have_their_own_dimension():
    options = {"noise": Noise.layer("embedding"), "volume": 0.2, "rtol": 0.3}
    table = empirical.measure(Bag(), [[1, 2, 3], [2]], **options).table
    assert (table.radius**2 / table.time).tolist() == pytest.approx([6, 2])
    with pytest.raises(InputError, match="knows 4 tokens"):
        empirical.measure(Bag(), [[1, 9]], **options)
    with pytest.raises(InputError, match=r"Noise\.layer"):
        empirical.measure(Bag(), [[1, 2]])


def test_padding_that_would_change_the_scores_is_refused():
    model = Bag()
    model.embedding.weight.data[0] = 1
    with pytest.raises(InputError, match="Padding a sentence changes"):
        empirical.boundary_distance(model, [[1, 2], [3]], noise=Noise.layer("embedding"))


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    sizes = {"dim": 4, "n_layers": 1, "n_heads": 1, "hidden_dim": 8, "max_position_embeddings": 8}
    config = transformers.DistilBertConfig(
        vocab_size=len(WORDS), initializer_range=1.0, id2label={0: "bad", 1: "good"}, **sizes
    )
    model = transformers.DistilBertForSequenceClassification(config).eval()
    tokenizer = transformers.DistilBertTokenizer(vocab={word: k for k, word in enumerate(WORDS)})
    tokenizer.add_tokens(["<b>"])
    ids = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    model.classifier.bias.data -= model(ids["input_ids"], ids["attention_mask"]).logits.mean(0).data
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


def test_a_wrong_embedding_is_wrong_for_the_model_itself(tiny_bert):
    _, model, tokenizer = tiny_bert
    ids = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    found = empirical.boundary_distance(model, ids, noise=Noise.layer("word_embeddings"), steps=20)
    clean = model.get_input_embeddings()(ids["input_ids"])
    moved = torch.tensor(found.points).where(ids["attention_mask"][..., None] > 0, clean)
    before, after = (
        model(inputs_embeds=each, attention_mask=ids["attention_mask"]).logits.argmax(dim=1)
        for each in (clean, moved)
    )
    assert (before != after).all()
    assert (moved - clean).norm(dim=(1, 2)).tolist() == pytest.approx(
        list(found.table.distance), 1e-4
    )


def test_an_encoder_s_embeddings_move_and_its_decoder_s_do_not():
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{side}coder_{name}": size for side in ("en", "de") for name, size in sizes.items()}
    config = transformers.BartConfig(vocab_size=9, d_model=8, init_std=0.5, **sizes)
    model, ids = transformers.BartForSequenceClassification(config).eval(), [[0, 5, 6, 2]]
    pipeline = SimpleNamespace(model=model, tokenizer=object())
    with pytest.warns(empirical.MeasurementWarning, match="Only the encoder's embeddings move"):
        found = empirical.boundary_distance(pipeline, ids, steps=10)
    before = model(torch.tensor(ids)).logits.argmax()
    model.model.encoder.embed_tokens.register_forward_hook(lambda *_: torch.tensor(found.points))
    assert model(torch.tensor(ids)).logits.argmax() != before


@pytest.mark.parametrize(
    ("cells", "sentences"),
    [
        (['"good" it was not', '"dull"', 'a "" b', *"abcd"], ['"good" it was not', '"dull"']),
        (['"a film"', '"dull"', r'"a \"good\" film"'], ["a film", "dull"]),
        (['"""good"" it was not"', '"a\n""dull"" film"'], ['"good" it was not', 'a\n"dull" film']),
    ],
    ids=["without quoting", "with a bad row", "with quoting"],
)
def test_a_sentence_keeps_its_own_quotes(tmp_path, cells, sentences):
    (file := tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(f"{k}\t1\n" for k in cells))
    assert list(read_sentences(file, TableOptions()).read(np.arange(2))) == sentences


def test_a_file_of_sentences_to_shaded_words(tiny_bert, cli, tmp_path):
    (data := tmp_path / "lines.txt").write_text("a <b> film\n\ndull\n" + "a " * 9, encoding="utf-8")
    command = ["measure", f"hf:{tiny_bert[0]}", data, "--out", tmp_path / "run", "--normals"]
    command += ["--volume", 0.1, "--rtol", 0.5]
    assert "has 11 tokens, and the model takes at most 8" in cli(*command)[1]
    for points in ("1", "0:2"):
        status, printed = cli(*command, "--points", points)
        assert status == 0, printed
    run = empirical.load_run(tmp_path / "run")
    assert (run.words[1], run.manifest["classes"]) == (["[CLS]", "dull", "[SEP]"], ["bad", "good"])
    assert run.normals.shape == (2, 5, 4)
    assert not run.normals[1, 3:].any()
    page = empirical.write_report(run, tmp_path / "page.html").read_text(encoding="utf-8")
    assert ">&lt;b&gt;</span>" in page


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'text,label\n"good, I think",1\ndull,0\n'),
        ("a.csv", "\ufeffReviews;\n;\nLabel;Sentence\n1;good, I think\n;\n0;dull\n"),
        ("a.tsv", "sentence\tlabel\r\ngood, I think\t1\r\ndull\t0\r\n"),
    ],
)
def test_tables_of_sentences(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    source, rows = read_sentences(tmp_path / name, TableOptions()), np.arange(2)
    assert source.count == 2
    assert list(source.read(rows)) == ["good, I think", "dull"]
    assert list(source.read_labels(rows)) == ["1", "0"]
    (tmp_path / "b.csv").write_text("text,label\ngood, I think,1\n")
    with pytest.raises(InputError, match="Put quotes"):
        read_sentences(tmp_path / "b.csv", TableOptions())


@pytest.mark.parametrize("length", [2, 6])
def test_a_model_that_packs_by_the_attention_mask_gives_the_result_of_packing_by_the_ids(length):
    class ByIds(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.words, self.cell = nn.Embedding(9, 4, padding_idx=0), nn.GRU(4, 2)

        def read(self, ids, mask):
            lengths = mask.sum(dim=1).cpu()
            words = nn.utils.rnn.pack_padded_sequence(self.words(ids), lengths, True, False)
            return self.cell(words)[1][0]

        def forward(self, ids):
            return self.read(ids, ids != 0)

    class ByMask(ByIds):
        def forward(self, ids, attention_mask):
            assert attention_mask.any(dim=1).all()
            return self.read(ids, attention_mask)

    ids, noise = [list(range(1, length + 1)), [2, 5], [7]], empirical.Noise.layer("words")
    found, expected = (
        empirical.boundary_distance(kind(), ids, noise=noise, device="cpu").table["distance"]
        for kind in (ByMask, ByIds)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-2)


def test_a_recurrent_model_that_packs_its_sentences_gives_the_unpacked_result():
    class Reader(nn.Module):
        def __init__(self, packs):
            super().__init__()
            torch.manual_seed(0)
            self.words, self.cell = (
                nn.Embedding(9, 4, padding_idx=0),
                nn.GRU(4, 2, batch_first=True),
            )
            self.packs = packs

        def forward(self, ids):
            words, lengths = self.words(ids), (ids != 0).sum(dim=1).cpu()
            if self.packs:
                words = nn.utils.rnn.pack_padded_sequence(words, lengths, True, False)
            return self.cell(words)[1][0]

    ids, noise = [[1, 2, 3, 4], [2, 5, 6, 7]], empirical.Noise.layer("words")
    packed, plain = (
        empirical.boundary_distance(Reader(packs), ids, noise=noise, device="cpu").table["distance"]
        for packs in (True, False)
    )
    np.testing.assert_allclose(packed, plain, rtol=1e-2)
