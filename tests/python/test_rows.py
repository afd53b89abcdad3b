"""tc.Dataset and tc.torch.RowDataset on the rows of tensor files, and the global shuffle of tar shards."""

import itertools
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import scipy.sparse
import torch
import zarr
from torch.utils.data import DataLoader

import tensorcask as tc
from tensorcask import _native

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore:.*worker processes")]
ROWS = 1003
Y = np.arange(ROWS)
X = (Y[:, None] * 16 + np.arange(16)).astype(np.float32)
DATA = {"x": X, "y": Y}


def write(kind):
    """The path of a file of `DATA`, from the format's own library where it has one."""
    match kind:
        case "npy":
            np.save("x.npy", X)
            np.save("y.npy", Y)
            return "{x,y}.npy"
        case "npz":
            np.savez_compressed("d.npz", **DATA)
        case "safetensors":
            safetensors.numpy.save_file(DATA, "d.safetensors")
        case "cask":
            tc.save("d.cask", DATA | {"step": 7, "mean": np.float32(1)})
        case "h5":
            with h5py.File("d.h5", "w") as file:
                file.create_dataset("x", data=X, chunks=(10, 16), compression="gzip")
                file["y"] = Y
        case "zarr":
            group = zarr.open_group("d.zarr", mode="w")
            group.create_array("x", data=X, chunks=(50, 16))
            group.create_array("y", data=Y)
        case "parquet":
            table = pa.table({"x": pa.FixedSizeListArray.from_arrays(X.reshape(-1), 16), "y": Y})
            pq.write_table(table, "d.parquet", row_group_size=40)
    return f"d.{kind}"


def labels(batches):
    found = []
    for batch in batches:
        assert np.array_equal(batch["x"], X[batch["y"]])
        found.append(batch["y"].tolist())
    return found


def flat(batches):
    return list(itertools.chain(*batches))


def loader(dataset, workers, batch_size=None):
    context = "fork" if workers else None
    return DataLoader(dataset, batch_size, num_workers=workers, multiprocessing_context=context)


@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors", "cask", "h5", "zarr", "parquet"])
def test_every_format_serves_its_rows(kind):
    path = write(kind)
    dataset = pickle.loads(pickle.dumps(tc.Dataset(path)))
    assert len(dataset) == ROWS
    for index in (5, -1, np.int8(3), slice(None, 20, -7), [7, -2, 7], [], Y % 3 == 0, torch.tensor([9, 1])):
        got = dataset[index]
        assert got.keys() == DATA.keys()
        for name, array in DATA.items():
            np.testing.assert_array_equal(
                got[name], array[np.asarray(index) if torch.is_tensor(index) else index], strict=True
            )
    assert [row["y"] for row in dataset] == Y.tolist()
    for buffer_size in ("256MiB", 30_000):
        ranks = [
            labels(tc.torch.RowDataset(path, 64, rank=rank, world_size=2, buffer_size=buffer_size)) for rank in (0, 1)
        ]
        assert [list(map(len, rank)) for rank in ranks] == [[64] * 7 + [53]] * 2
        assert len(set(flat(flat(ranks)))) == ROWS - 1
        assert len({label * 10 // ROWS for label in ranks[0][0]}) >= 9


def test_sets_of_files():
    for number, rows in enumerate(np.split(Y, [400, 400, 401])):
        np.save(f"x-{number}.npy", X[rows])
        np.save(f"y-{number}.npy", rows)
        np.savez(f"part{number}.npz", x=X[rows], y=rows, text=np.array([str(row) for row in rows], str))
    np.savez("more.npz", z=-Y)
    rows = [1002, 0, 400, 399, 401]
    whole = tc.open(write("cask"))
    sources = ["{x,y}-{0..3}.npy", "part{0..3}.npz", {"x": "x-{0..3}.npy", "y": "part{0..3}.npz"}, whole]
    for source in (*sources, {"x": whole["x"], "y": Y}):
        assert labels([pickle.loads(pickle.dumps(tc.Dataset(source)))[rows]]) == [rows]
    assert list(tc.Dataset(["part{0..3}.npz", "more.npz"], only=["y", "z"])[0]) == ["y", "z"]
    assert list(tc.Dataset(sources[0], only="x")[0]) == list(tc.Dataset(sources[0], exclude="y")[0]) == ["x"]
    assert labels(tc.torch.RowDataset(sources[0], 100)) == labels(tc.torch.RowDataset(whole, 100))
    batch = tc.Dataset(["part{0..3}.npz", "more.npz"], exclude="[xy]", framework="torch")[rows]
    assert (batch.pop("text"), batch.pop("z").tolist(), batch) == (list(map(str, rows)), [-row for row in rows], {})


def test_parts_in_different_orders_are_refused():
    for part, rows in (("9", Y[:2]), ("10", Y[2:4])):
        np.save(f"x-{part}.npy", X[rows])
        np.save(f"y-{part}.npy", rows)
        np.savez(f"labels{part}.npz", y=rows)
    for source in ("{x-9,x-10,y-10,y-9}.npy", {"x": "x-{9,10}.npy", "y": "labels{10,9}.npz"}):
        with pytest.raises(tc.Error, match=r"rows of x-9.npy would lie beside those of (y-|labels)10"):
            tc.Dataset(source)
    assert labels([tc.Dataset("{x,y}-{10,9}.npy")[:]]) == [[2, 3, 0, 1]]


def test_an_exclude_that_matches_in_no_file_says_so():
    np.savez("a.npz", x=X, label=Y)
    np.savez("b.npz", z=Y)
    with pytest.warns(tc.LossWarning, match='"lable" matches nothing; the nearest name is "label"') as caught:
        assert list(tc.Dataset("{a,b}.npz", exclude=["lable", "z"])[0]) == ["x", "label"]
    assert len(caught) == 1


def test_lists_and_nested_names():
    tc.save("d.cask", {"train": {"x": X[:2], "name": ["a", "bc"]}, "test": {"x": X}})
    row = tc.Dataset("d.cask", only="train")[1]
    assert (row["train/name"], row["train/x"].tolist()) == ("bc", X[1].tolist())


def test_mistakes_are_named():
    np.savez("a.npz", x=X, y=Y, classes=np.arange(10))
    np.savez("b.npz", x=X)
    np.savez("c.npz", x=X[:, :3])
    np.savez("time.npz", t=Y.astype("M8[s]"))
    tc.save("sparse.cask", {"s": scipy.sparse.csr_array(X)})
    np.save("train.npy", X)
    np.save("test.npy", X[:5])
    for call, message in [
        (lambda: tc.Dataset("a.npz"), "a.npz: 'classes' has 10 rows, but 'x' has 1003; .*exclude="),
        (lambda: tc.Dataset("{a,b}.npz", exclude="classes"), "only one of a.npz and b.npz has 'y'"),
        (lambda: tc.Dataset("{b,c}.npz"), r"c.npz: a row of 'x' is float32 of shape \(3,\), but in b.npz"),
        (lambda: tc.Dataset(["train.npy", "test.npy"]), "'test' has 5 rows.*joins files"),
        (lambda: tc.Dataset("a.npz", only="z"), '"z"'),
        (lambda: tc.Dataset("sparse.cask"), "'s' is no dense tensor"),
        (lambda: tc.Dataset("none.npy"), "none.npy"),
        (lambda: tc.Dataset("b.npz", decode=False), "only for tar shards"),
        (lambda: tc.Dataset("b.npz", batchsize=1), "batchsize"),
        (lambda: tc.Dataset("b.npz")[[0, ROWS]], "no row 1003 among 1003"),
        (lambda: tc.Dataset("b.npz")["x"], "a dataset takes a number"),
        (lambda: tc.Dataset("b.npz")[[0.5]], "not float64"),
        (lambda: tc.Dataset([tc.open("b.npz")]), "list of paths, not Archive"),
        (lambda: tc.torch.RowDataset("b.npz", seed=None), "seed must be an integer"),
        (lambda: tc.torch.RowDataset("b.npz", seed=2**64), "seed must be below"),
        (lambda: tc.torch.RowDataset("b.npz").set_epoch(None), "epoch must be an integer"),
        (lambda: tc.torch.RowDataset("b.npz").load_state_dict({}), "not what state_dict"),
        (lambda: tc.torch.RowDataset("time.npz"), "torch cannot hold 't'"),
        (lambda: tc.torch.RowDataset("b.npz", 2.5), "batch_size must be an integer"),
        (lambda: tc.torch.RowDataset("b.npz", shuffle=1000), "True or False"),
        (lambda: tc.torch.RowDataset("b.npz", rank=2, world_size=2), "no rank 2"),
        (lambda: list(tc.torch.RowDataset("b.npz", 2000, drop_last=True)), "too few"),
    ]:
        with pytest.raises(tc.Error, match=message):
            call()


def test_the_order_is_seeded_and_stays_the_same_in_every_version():
    def order(epoch=0, **options):
        dataset = tc.torch.RowDataset("d.safetensors", 100, **options)
        dataset.set_epoch(epoch)
        return flat(labels(dataset))

    write("safetensors")
    assert order()[:5] == [827, 261, 260, 388, 365]
    assert sorted(order()) == order(shuffle=False) == Y.tolist()
    assert order() != order(seed=1) != order(epoch=1) != order()
    assert order(drop_last=True) == order()[:1000]


@pytest.mark.parametrize("length", [1, 2, 5, 300])
def test_each_row_is_as_likely_at_each_position(length):
    orders = np.stack([_native.permute(np.arange(length), length, [seed, 0]) for seed in range(300)])
    assert (np.sort(orders) == np.arange(length)).all()
    # The first row, and its distance to the second, in up to 5 classes.
    for values, classes in ((orders[:, 0], length), ((orders[:, -1] - orders[:, 0] - 1) % length, length - 1)):
        if classes:
            counts = np.bincount(values * min(classes, 5) // classes)
            assert counts.min() > 0.6 * 300 / min(classes, 5)


@pytest.mark.parametrize(("kind", "batch_size"), [("safetensors", 64), ("h5", 64), ("cask", None)])
def test_a_run_resumes_with_any_number_of_workers(kind, batch_size):
    def start(workers):
        dataset = tc.torch.RowDataset(path, batch_size, seed=3, buffer_size=30_000, rank=1, world_size=2)
        return dataset, loader(dataset, workers, None if batch_size else 64)

    path = write(kind)
    dataset, batches = start(2)
    dataset.set_epoch(2)
    whole, states = zip(*((batch, dataset.state_dict()) for batch in dataset.track(batches)), strict=True)
    assert len(whole) == len(batches) == 8
    for workers, done in ((0, 3), (3, 4), (0, 8)):
        dataset, batches = start(workers)
        dataset.load_state_dict(states[done - 1])
        assert labels(batches) == labels(whole[done:])
        assert labels(dataset.track(batches)) == labels(whole)
    with pytest.raises(ValueError, match="seed 3"):
        tc.torch.RowDataset(path, batch_size, rank=1, world_size=2).load_state_dict(states[0])


def test_chunks_are_read_a_buffer_at_a_time(monkeypatch):
    tc.save("d.zarr", DATA, chunks={"x": (10, 16)})
    reads, take_rows = [], _native.take_rows
    monkeypatch.setattr(_native, "take_rows", lambda *arguments: reads.append(arguments[1]) or take_rows(*arguments))
    assert sorted(flat(labels(tc.torch.RowDataset("d.zarr", 64, buffer_size=40_000)))) == Y.tolist()
    assert max(map(len, reads)) * (X[0].nbytes + 8) <= 40_000
    assert sum(len(set(rows // 10)) for rows in reads[::2]) == 101


@pytest.mark.parametrize(
    ("suffix", "compression"), [("cask", "auto"), ("npz", "deflate"), ("parquet", "zstd"), ("arrow", "zstd")]
)
@pytest.mark.parametrize("files", [1, 2])
def test_compressed_rows_are_not_decoded_for_each_batch(suffix, compression, files, monkeypatch):
    for number, rows in enumerate(np.array_split(Y, files)):
        tc.save(f"{number}.{suffix}", {"x": X[rows], "y": rows}, compression)
    reads, take_rows = [], _native.take_rows
    monkeypatch.setattr(_native, "take_rows", lambda *arguments: reads.append(arguments) or take_rows(*arguments))
    assert len(labels(tc.torch.RowDataset([f"{number}.{suffix}" for number in range(files)], 64))) == 16
    assert len(reads) == 2


def test_a_plain_loader_reads_each_batch_at_once():
    class Doubled(tc.Dataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["y"]

    path = write("npz")
    assert sorted(flat(labels(DataLoader(tc.Dataset(path), 100, shuffle=True)))) == Y.tolist()
    assert next(iter(DataLoader(Doubled(path), 3))).tolist() == [0, 2, 4]


def test_uncompressed_shards_are_shuffled_globally():
    def classes(batches):
        return [batch["cls"].tolist() for batch in batches]

    with tc.ShardWriter("%d.tar", max_samples=100, index="index.json") as writer:
        writer.write_rows({"cls": Y[:1000]})
    dataset = tc.torch.ShardDataset("index.json", 100)
    whole, states = zip(*((batch, dataset.state_dict()) for batch in dataset.track(loader(dataset, 2))), strict=True)
    assert sorted(flat(classes(whole))) == list(range(1000))
    assert {label // 100 for label in classes(whole)[0]} == set(range(10))
    assert classes(tc.torch.RowDataset("{0..9}.tar", 100)) == classes(whole)
    resumed = pickle.loads(pickle.dumps(dataset))
    resumed.load_state_dict(states[2])
    assert classes(resumed) == classes(whole[3:])

    # An epoch that was begun as a stream ends as one.
    streamed = tc.torch.ShardDataset("index.json", 100, shuffle=1000)
    rest = iter(streamed)
    next(rest)
    resumed.load_state_dict(streamed.state_dict())
    assert classes(resumed) == classes(rest)
