"""The data that users bring."""

import gzip
import struct
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import (
    DataLoader,
    Dataset,
    SequentialSampler,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

import empirical
from empirical import InputError, MeasurementWarning
from empirical._inputs.data.files import ReadOptions, read_data
from empirical._inputs.data.objects import as_source
from empirical._work.options import class_list
from empirical._work.problem import prepare


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def as_dataset(plane):
    return TensorDataset(torch.tensor(plane.points), torch.tensor(plane.labels))


@pytest.mark.parametrize(
    "form",
    [
        lambda p: (torch.tensor(p.points, requires_grad=True), torch.tensor(p.labels)),
        lambda p: (read_only(p.points), p.labels),
        lambda p: (np.asfortranarray(p.points[::-1])[::-1], list(p.labels)),
        lambda p: (pd.DataFrame(p.points), pd.Series(p.labels)),
        lambda p: (as_dataset(p), None),
        lambda p: (list(as_dataset(p)), None),
        lambda p: ([{"x": x, "label": y} for x, y in as_dataset(p)], None),
        lambda p: ({"x": p.points, "y": p.labels}, None),
        lambda p: (p.points.astype(object), p.labels),
        lambda p: (scipy.sparse.dok_array(p.points), p.labels),
        lambda p: (scipy.sparse.coo_matrix(p.points), p.labels),
        lambda p: (torch.tensor(p.points).to_sparse(), p.labels),
        lambda p: (DataLoader(as_dataset(p), batch_size=1, shuffle=True), None),
        lambda p: (DataLoader(as_dataset(p), batch_size=1, sampler=[0, 1]), None),
        lambda p: (p.points, np.eye(2)[p.labels]),
        lambda p: (p.points, p.labels[:, None]),
        lambda p: (p.points, p.labels.astype(float)),
        lambda p: (p.points, 2 * p.labels - 1),
        lambda p: (p.points, np.array(["cat", "dog"])[p.labels]),
    ],
)
def test_objects_give_the_table_of_the_clean_form(plane, form):
    clean = plane.measure(plane.module()).table
    plane.check(clean)
    pd.testing.assert_frame_equal(plane.measure(plane.module(), *form(plane)).table, clean)


@pytest.mark.parametrize("label", [1, None])
@pytest.mark.parametrize("shape", [(12,), (3, 2, 2)])
def test_one_point_with_no_batch_axis(plane, label, shape):
    model = nn.Sequential(nn.Flatten(), plane.module())
    plane.check(plane.measure(model, plane.points[0].reshape(shape), label).table, plane.psi[0])


def as_convolution(plane, shape):
    layer = nn.Conv2d(shape[0], 2, shape[1:], bias=False)
    layer.weight.data = plane.module().weight.data.view(2, *shape)
    return nn.Sequential(layer, nn.Flatten())


def test_channels_are_matched_to_the_model(plane):
    colour = plane.points.reshape(2, 3, 2, 2).transpose(0, 2, 3, 1)
    plane.check(plane.measure(as_convolution(plane, (3, 2, 2)), colour).table)
    plane.check(
        plane.measure(as_convolution(plane, (1, 3, 4)), plane.points.reshape(2, 3, 4)).table
    )
    with pytest.raises(InputError, match=r"shape \(2, 2, 3\) \(its first layer takes \(1, height"):
        plane.measure(as_convolution(plane, (1, 3, 4)), colour)


def test_bytes_are_scaled_and_the_run_says_so(plane):
    pixels = np.random.default_rng(1).integers(256, size=(2, 12), dtype=np.uint8)
    scaled = plane.measure(plane.module(), pixels, None)
    floats = plane.measure(plane.module(), pixels.astype(np.float32) / 255, None)
    pd.testing.assert_frame_equal(scaled.table, floats.table)
    assert "scaled to [0, 1]" in scaled.summary()


def test_normalisation_folds_into_the_model(plane):
    result = plane.measure(
        plane.module(), 3 * plane.points + 7, radius=3 * plane.radius, mean=7, std=3
    )
    plane.check(result.table)
    assert "before normalisation" in result.summary()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 2], "label of point 1 is 2"),
        ([1, 0.5], "label of point 1 is 0.5"),
        ([1, np.nan], "Point 1 has no label"),
        ([1, 0, 1], "3 labels for 2 points"),
        ([1], "1 labels for 2 points"),
        (["a", "a"], "classes="),
    ],
)
def test_bad_labels_are_named(plane, labels, message):
    with pytest.raises(InputError, match=message):
        plane.measure(plane.module(), labels=labels)


def test_class_names_match_however_their_accents_are_stored(plane):
    labels = np.array(["the\u0301", "cafe\u0301"])[plane.labels]
    result = plane.measure(plane.module(), labels=labels, classes=["thé", "café"])
    plane.check(result.table)


def test_misclassified_points_are_counted_and_left_out(plane):
    result = plane.measure(plane.module(), labels=[1, 1])
    row = result.table.iloc[1]
    assert (row["status"], row["psi"], row["rival"]) == ("misclassified", 1, 0)
    assert np.isnan(row["tau"])
    assert "1 misclassified" in result.summary()
    assert f"τ {result.table['tau'][0]:.3g}" in result.summary()


def test_accuracy_near_chance_warns(plane):
    with pytest.warns(MeasurementWarning, match="preprocessing"):
        plane.measure(plane.module(), np.tile(plane.points, (5, 1)), [1] * 10, max_evaluations=2)


@pytest.mark.parametrize("label", [-1, -1.0, "-1"])
def test_labels_that_are_all_minus_one_may_be_withheld(label):
    points, options = np.arange(-8.0, 2)[:, None] + 0.5, {"radius": 1, "max_evaluations": 2}
    with pytest.warns(MeasurementWarning, match="Every label is -1"):
        empirical.measure(lambda x: np.hstack([-x, x]), points, [label] * 10, **options)
    run = empirical.measure(lambda x: np.hstack([-x, x]), points[:8], [label] * 8, **options)
    assert set(run.table["label"]) == {0}


def test_nan_empty_and_huge_inputs_are_refused(plane):
    points = plane.points.copy()
    points[1, 3] = np.nan
    with pytest.raises(InputError, match="Row 1 "):
        plane.measure(plane.module(), points)
    with pytest.raises(InputError, match="empty"):
        plane.measure(plane.module(), points[:0], [])
    with pytest.raises(InputError, match="2,097,152 coordinates"):
        empirical.measure(plane.module(), np.zeros((2, 2**21), np.float32))


def test_data_set_with_augmentation_is_refused(plane):
    class Jittered(Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, row):
            return torch.randn(12), 0

    with pytest.raises(InputError, match="augmentation"):
        plane.measure(plane.module(), Jittered(), None)


def frame_of(plane):
    return pd.DataFrame(plane.points).add_prefix("f").assign(label=plane.labels)


WRITERS = {
    "a.npz": lambda p, f: np.savez_compressed(f, x_test=p.points, y_test=p.labels, x_train=[0]),
    "b.npz": lambda p, f: np.savez(f, p.points, p.labels),
    "a.pt": lambda p, f: torch.save(as_dataset(p).tensors, f),
    "b.pt": lambda p, f: torch.save(
        dict(zip(("images", "labels"), as_dataset(p).tensors, strict=True)), f
    ),
    "a.safetensors": lambda p, f: safetensors.numpy.save_file({"x": p.points, "y": p.labels}, f),
    "a.parquet": lambda p, f: frame_of(p).to_parquet(f, row_group_size=1),
    "a.csv": lambda p, f: frame_of(p).to_csv(f),
    "b.csv": lambda p, f: frame_of(p).to_csv(
        f, index=False, sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "c.csv": lambda p, f: f.write_text(
        "My data\n\n" + frame_of(p).to_csv(index=False).replace("\n", "\n,,\n")
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_against_reflection(plane, plane_files, measure_files, tmp_path, name):
    WRITERS[name](plane, tmp_path / name)
    source = read_data(tmp_path / name, ReadOptions())
    np.testing.assert_allclose(source.points(np.array([1, 0])), plane.points[::-1])
    assert source.read_labels is not None
    plane.check(measure_files(plane_files[0], tmp_path / name))


@pytest.mark.parametrize("name", ["labels.npy", "labels.txt"])
def test_npy_with_a_file_of_labels(plane, plane_files, measure_files, tmp_path, name):
    np.save(tmp_path / "x.npy", plane.points)
    np.save(tmp_path / "labels.npy", [1, 1])
    (tmp_path / "labels.txt").write_text("label\n1\n1\n")
    table = measure_files(plane_files[0], tmp_path / "x.npy", "--labels", tmp_path / name)
    assert list(table["status"]) == ["ok", "misclassified"]


PIXELS = np.random.default_rng(2).integers(256, size=(3, 3, 32, 32), dtype=np.uint8)


def write_idx(folder, opener=open, suffix=""):
    with opener(folder / f"t10k-images-idx3-ubyte{suffix}", "wb") as file:
        file.write(struct.pack(">4I", 0x803, 3, 32, 32) + PIXELS[:, 0].tobytes())
    with opener(folder / f"t10k-labels-idx1-ubyte{suffix}", "wb") as file:
        file.write(struct.pack(">2I", 0x801, 3) + bytes([0, 1, 2]))


def write_cifar(folder):
    records = [bytes([label]) + image.tobytes() for label, image in enumerate(PIXELS)]
    (folder / "test_batch.bin").write_bytes(b"".join(records))


def write_svhn(folder):
    held = {"X": PIXELS.transpose(2, 3, 1, 0), "y": np.array([[10], [1], [2]], np.uint8)}
    scipy.io.savemat(folder / "test_32x32.mat", held)


def write_images(folder):
    for label, image in enumerate(PIXELS):
        (folder / str(label)).mkdir()
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / str(label) / "a.png")


@pytest.mark.parametrize(
    ("write", "channels"),
    [
        (write_idx, 1),
        (lambda folder: write_idx(folder, gzip.open, ".gz"), 1),
        (write_cifar, 3),
        (write_svhn, 3),
        (write_images, 3),
    ],
)
def test_image_formats_give_the_pixels_and_labels(tmp_path, write, channels):
    write(tmp_path)
    source, rows = read_data(tmp_path, ReadOptions()), np.array([2, 0])
    np.testing.assert_allclose(source.points(rows), PIXELS[rows, :channels] / 255, rtol=1e-6)
    assert list(source.read_labels(rows).astype(int)) == [2, 0]


def test_only_chosen_rows_of_a_sparse_matrix_are_made_dense(tmp_path):
    huge = scipy.sparse.coo_array(([2.0], ([7], [9])), shape=(10**6, 10**6))  # 8 TB if dense
    scipy.sparse.save_npz(tmp_path / "a.npz", huge)
    points = read_data(tmp_path / "a.npz", ReadOptions()).points(np.array([0, 7]))
    assert (points[1, 9], points.sum()) == (2, 2)


@pytest.mark.parametrize(
    ("name", "dtype", "step", "white"),
    [
        ("a.pgm", np.uint16, 5000, 65535),
        ("a.png", np.uint16, 5000, 65535),
        ("a.tiff", np.uint16, 5000, 65535),
        ("a.tiff", np.int32, 70_000, 1),
        ("a.tiff", np.float32, 0.07, 1),
    ],
)
def test_deep_pixels_keep_their_values(tmp_path, name, dtype, step, white):
    values = (step * np.arange(12).reshape(3, 4)).astype(dtype)
    if name == "a.pgm":
        (tmp_path / name).write_bytes(b"P5 4 3 65535\n" + values.astype(">u2").tobytes())
    else:
        Image.fromarray(values).save(tmp_path / name)
    points = read_data(tmp_path, ReadOptions()).points(np.array([0]))
    np.testing.assert_allclose(points[0, 0], values / white, rtol=1e-6)


def test_linked_class_folders_are_read_once(tmp_path):
    (folder := tmp_path / "images").mkdir()
    write_images(folder)
    (folder / "1").symlink_to((folder / "1").rename(tmp_path / "elsewhere"))
    (folder / "2" / "loop").symlink_to(folder)
    source = read_data(folder, ReadOptions())
    assert source.read_labels(np.arange(source.count)).tolist() == ["0", "1", "2"]
    np.testing.assert_array_equal(source.read(np.arange(3)), PIXELS)


@pytest.mark.parametrize("points", [np.ones((3, 4)), np.ones((28, 28, 1, 3), np.uint8)])
def test_labels_of_other_mat_files_are_as_stored(tmp_path, points):
    scipy.io.savemat(tmp_path / "a.mat", {"X": points, "y": [[10], [1], [2]]})
    assert read_data(tmp_path / "a.mat", ReadOptions()).read_labels(np.arange(3))[0] == 10


def test_labels_under_an_unusual_key_get_a_note(plane, plane_files, measure_files, tmp_path):
    items = [{"image": point, "diagnosis": 1} for point in plane.points]
    assert "also hold 'diagnosis'" in " ".join(plane.measure(plane.module(), items, None).notes)
    np.savez(tmp_path / "a.npz", x=plane.points, diagnosis=[1, 1])
    assert "also hold 'diagnosis'" in read_data(tmp_path / "a.npz", ReadOptions()).notes[0]
    table = measure_files(plane_files[0], tmp_path / "a.npz", "--label-column", "diagnosis")
    assert list(table["status"]) == ["ok", "misclassified"]


def test_official_svhn_sample(data_folder):
    source = read_data(data_folder / "svhn" / "sample50_32x32.mat", ReadOptions())
    assert source.points(np.arange(50)).shape == (50, 3, 32, 32)
    assert set(source.read_labels(np.arange(50))) <= set(range(10))


@pytest.mark.parametrize("name", ["a.npz", "a.pt", "a.safetensors", "a.parquet", "a.npy", "a.csv"])
def test_truncated_files_are_named(plane, plane_files, measure_files, tmp_path, name):
    path = tmp_path / name
    WRITERS.get(name, lambda p, f: np.save(f, p.points))(plane, path)
    path.write_bytes(path.read_bytes()[:-60])
    assert name in measure_files(plane_files[0], path, refused=True)


@pytest.mark.parametrize(
    "write", [write_idx, lambda f: write_idx(f, gzip.open, ".gz"), write_cifar, write_svhn]
)
def test_truncated_image_sets_are_named(tmp_path, write):
    write(tmp_path)
    path = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=path.name):
        read_data(tmp_path, ReadOptions())


def test_absurd_headers_are_refused(tmp_path):
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, *[2**31] * 3))
    )
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    for name in ("a-idx3-ubyte.gz", "a.npy"):
        with pytest.raises(InputError, match=name):
            read_data(tmp_path / name, ReadOptions())


def test_only_chosen_points_of_a_huge_file_are_read(plane, plane_files, measure_files, tmp_path):
    rows = 10**9  # 48 GB, as a sparse file
    huge = np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.float32, (rows, 12))
    huge[-2:] = plane.points
    del huge
    tracemalloc.start()
    table = measure_files(plane_files[0], tmp_path / "huge.npy", "--points", f"{rows - 2}:")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (tmp_path / "huge.npy").unlink()
    plane.check(table)
    assert peak < 10**8


def as_dict(items):
    return dict(zip(("x", "y"), default_collate(items), strict=True))


class Halving(DataLoader):
    def __iter__(self):
        return ((x / 2, y) for x, y in super().__iter__())


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        (lambda s: DataLoader(s, 4, shuffle=True, collate_fn=as_dict, drop_last=True), range(10)),
        (lambda s: DataLoader(s, 2, sampler=SubsetRandomSampler([7, 1, 4, 9, 2])), [1, 2, 4, 7, 9]),
        (lambda s: DataLoader(s, 2, sampler=SequentialSampler(range(3))), range(3)),
        (lambda s: DataLoader(s, None), range(10)),
        (lambda s: DataLoader(s.tensors[0], None), range(10)),
        (lambda s: Halving(s, 4), np.arange(10) / 2),
    ],
)
def test_a_loader_gives_its_own_points_in_the_data_set_s_order(load, expected):
    source = as_source(load(TensorDataset(torch.arange(10.0)[:, None], torch.arange(10))))
    assert source.read(np.arange(source.count)).tolist() == [[each] for each in expected]


@pytest.mark.parametrize(("kind", "size"), [(Halving, 4), (DataLoader, None)])
def test_a_random_order_that_cannot_be_undone_is_warned_of(kind, size):
    torch.manual_seed(0)
    with pytest.warns(MeasurementWarning, match="random order"):
        as_source(kind(TensorDataset(torch.eye(10), torch.arange(10)), size, shuffle=True))


NUMBERED = {"1": 0, "10": 1, "2": 2}


def numbered_folder(**attributes):
    dataset = TensorDataset(torch.eye(3), torch.arange(3))
    vars(dataset).update(classes=list(NUMBERED), class_to_idx=NUMBERED, **attributes)
    return dataset


@pytest.mark.parametrize("labels", [None, [0, 1, 2], ["1", "10", "2"]])
@pytest.mark.parametrize("options", [{}, {"classes": NUMBERED}])
def test_an_image_folder_s_labels_are_positions_among_numbered_classes(labels, options):
    problem = prepare(lambda x: 5 * x, numbered_folder(), labels, options, target=["2"])
    assert (problem.accuracy, problem.classifier.target) == (1, (2,))


def test_the_positions_in_a_numbered_folder_stay_positions_under_other_names():
    fitted_on_positions = LogisticRegression().fit(np.eye(3), range(3))
    assert prepare(fitted_on_positions, numbered_folder(), None, {}).accuracy == 1
    assert prepare(lambda x: 5 * x, numbered_folder(), None, {"classes": "abc"}).accuracy == 1
    transformed = numbered_folder(target_transform=torch.as_tensor)
    assert prepare(lambda x: 5 * x, transformed, None, {}).accuracy == 1


def test_a_model_may_count_numbered_folders_by_their_names():
    by_name = torch.eye(11)[[1, 10, 2]]
    problem = prepare(lambda x: x @ by_name.to(x), numbered_folder(), None, {}, target=["2"])
    assert (problem.accuracy, problem.classifier.target) == (1, (2,))
    fitted_on_names = LogisticRegression().fit(np.eye(3), [1, 10, 2])
    problem = prepare(fitted_on_names, numbered_folder(), None, {})
    assert (problem.accuracy, any("by their names" in k for k in problem.notes)) == (1, True)
    assert prepare(lambda x: 5 * x, numbered_folder(), [1, 10, 2], {}).accuracy == 1


def test_folders_whose_names_outnumber_the_outputs_are_read_by_position():
    """The model takes this point of the folder 1 for the folder 2, which is its output 1."""
    dataset = TensorDataset(torch.eye(3)[1:2], torch.tensor([0]))
    vars(dataset).update(classes=["1", "2", "3"], class_to_idx={"1": 0, "2": 1, "3": 2})
    assert prepare(lambda x: 5 * x, dataset, None, {}).accuracy == 0


def test_labels_as_text_settle_how_numbered_folders_are_counted():
    """By position the model would be right everywhere, and by name it is right only at 2."""
    options = {"classes": list(map(str, range(11)))}
    problem = prepare(lambda x: x @ torch.eye(3, 11), numbered_folder(), list(NUMBERED), options)
    assert problem.accuracy == 1 / 3


def test_the_names_in_a_dict_of_classes_may_be_lists():
    classes = {"1": ["n2", "carp"], "0": ["n1", "tench"]}
    assert class_list(classes) == [["n1", "tench"], ["n2", "carp"]]


def test_a_loader_may_collate_a_batch_into_a_single_point():
    loader = DataLoader(TensorDataset(torch.eye(3), torch.arange(3)), collate_fn=lambda b: b[0])
    assert prepare(lambda x: 5 * x, loader, None, {}).accuracy == 1


@pytest.fixture
def fitted():
    """A table with its columns reversed, its labels, a model, and the exact distances."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
    model = LogisticRegression().fit(table, labels := table["a"] > 0)
    exact = np.abs(model.decision_function(table)) / np.linalg.norm(model.coef_)
    return table[list("cba")], labels, model, exact


@pytest.mark.parametrize("count", [1, 2])
def test_rows_given_as_series_are_read_by_name(fitted, count):
    table, _, model, exact = fitted
    rows = table.iloc[0] if count == 1 else [table.iloc[0], table.iloc[1]]
    found = empirical.boundary_distance(model, rows).table["distance"]
    np.testing.assert_allclose(found, exact[:count], rtol=0.01)


def test_labels_whose_index_is_in_another_order_are_warned_of(fitted):
    table, labels, model, _ = fitted
    with pytest.warns(MeasurementWarning, match="paired by position"):
        prepare(model, table[::-1], labels, {})


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        ({"b": 1, "c": 2, "a": 0}, "abc"),
        ({"2": "c", "0": "a", "1": "b"}, "abc"),
        ({"1": 0, "2": 1, "0": 2}, "120"),
        ({True: "b", False: "a"}, "ab"),
    ],
)
def test_classes_may_be_a_dict_in_either_direction(classes, names):
    problem = prepare(lambda x: 5 * x, np.eye(len(names)), None, {"classes": classes})
    assert problem.classes == list(names)


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [({"std": [1, 2, 3]}, None, "along its first axis"), ({}, [1, 1, 0], "one set of classes")],
)
def test_options_that_could_mean_two_things_are_warned_of(options, target, message):
    with pytest.warns(MeasurementWarning, match=message):
        prepare(lambda x: 5 * x.flatten(1), np.ones((3, 3, 3)), None, options, target=target)


@pytest.mark.parametrize("std", [10, {"size": 10}])
def test_std_leaves_the_categories_alone(std):
    table = pd.DataFrame({"size": [10.0, 10, 10], "kind": list("abc")})

    def model(rows):
        return (rows["size"] + rows["kind"].map({"a": 1, "b": 2, "c": 3})).to_numpy()

    found = empirical.boundary_distance(model, table, std=std, output="logits").table
    np.testing.assert_allclose(found["distance"], [20, 30, 40], rtol=0.01)
