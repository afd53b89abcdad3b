"""The folders of torch.distributed.checkpoint: read as whole tensors, and written for dcp.load."""

import collections
import io
import json
import pickle
import random
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributed.checkpoint import metadata as classes
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import tensorcask as tc
from ranks import whole_tensors

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Detected an existing checkpoint"),
]


def assert_equal(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_equal(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert torch.equal(*(tensor.contiguous().reshape(-1).view(torch.uint8) for tensor in (found, expected)))
    else:
        assert np.array_equal(found, expected)


def merged_by_torch(folder):
    dcp_to_torch_save(folder, merged := io.BytesIO())
    return torch.load(io.BytesIO(merged.getvalue()), weights_only=False)


def index_of(folder):
    return pickle.loads(Path(folder, ".metadata").read_bytes())


def edit_index(folder, change):
    change(index := index_of(folder))
    Path(folder, ".metadata").write_bytes(pickle.dumps(index))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder in which groups of 2, 3 and 4 ranks have done their work."""
    folder = tmp_path_factory.mktemp("runs")
    script = Path(__file__).with_name("ranks.py")
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def copy_of(runs):
    return lambda name: Path(shutil.copytree(runs / name, name))


def test_a_run_that_was_saved_on_2_ranks_goes_on_on_3(runs):
    losses, uninterrupted = (json.loads((runs / f"{name}.json").read_text()) for name in ("resumed", "uninterrupted"))
    by_torch = losses.pop("torch run")
    assert by_torch == pytest.approx(uninterrupted, rel=1e-5) and len(by_torch) == 3
    assert losses.pop("meta") == by_torch[:1]
    assert losses == dict.fromkeys(["torch ours", "tc run", "tc run.cask", "tc run.safetensors"], by_torch)


def test_a_dtensor_reads_only_its_own_shard(runs):
    assert json.loads((runs / "bytes read.json").read_text()) < 1.1 * (4 << 20)


def test_a_training_state_is_the_tree_that_torch_merges(runs):
    assert_equal(tc.load(runs / "run", "torch"), merged_by_torch(runs / "run"))
    assert_equal(merged_by_torch(runs / "ours"), merged_by_torch(runs / "run"))


@pytest.mark.filterwarnings("ignore::tensorcask.LossWarning")
@pytest.mark.parametrize("layout", ["plain", "threads", "zstd", "apart", "pieces", "hub"])
def test_any_sharding_in_any_layout_gives_whole_tensors(runs, layout):
    whole, file = whole_tensors(), tc.open(runs / layout)
    if layout in ("pieces", "hub"):
        del whole["table"]
    assert file.format == "dcp" and file.has_checksums == ("table" in whole)
    assert set(file) - {"step", "rank"} == set(whole) and (layout == "hub" or file["step"] == 7)
    for name, tensor in whole.items():
        assert_equal(file[name][...], tensor.numpy())
        assert_equal(file[name][-1:, 1::2], tensor.numpy()[-1:, 1::2])
    tc.convert(runs / layout, "merged.safetensors", "float64", max_shard_size=300)
    assert_equal(tc.load("merged.safetensors", "torch", only=list(whole)), {k: v.double() for k, v in whole.items()})


def test_what_a_layout_cannot_show_is_said(runs, cli):
    assert "assumed that the last rank wrote shard-00004" in cli("ls", runs / "hub").stderr
    cli("convert", runs / "hub", "x.safetensors", "--strict", status=1)
    with pytest.warns(tc.LossWarning) as caught:
        assert tc.open(runs / "apart")["rank"] == 0
    assumed, differing = (str(warning.message) for warning in caught)
    assert "assumed that 4 ranks" in assumed and 'first rank\'s "rank", which differ' in differing
    assert tc.open(runs / "apart/__2.metadata")["rank"] == 2


@pytest.mark.filterwarnings("ignore::tensorcask.LossWarning")
@pytest.mark.parametrize("layout", ["plain", "zstd", "apart", "pieces", "hub"])
def test_a_missing_or_short_file_is_named(copy_of, layout):
    folder = copy_of(layout)
    for file in sorted(folder.iterdir()):
        contents = file.read_bytes()
        for left in (None, 0, len(contents) // 2, len(contents) - 1):
            file.unlink() if left is None else file.write_bytes(contents[:left])
            with pytest.raises(tc.Error, match=file.name):
                tc.convert(folder, "merged.safetensors")
        file.write_bytes(contents)
    assert not Path("merged.safetensors").exists()


@pytest.mark.filterwarnings("ignore::tensorcask.LossWarning")
@pytest.mark.parametrize(
    ("layout", "rank"), [("apart", "__1"), ("apart", "__3"), ("hub", "shard-00002"), ("hub", "shard-00004")]
)
def test_a_rank_that_has_left_no_file_is_named(copy_of, layout, rank):
    for file in copy_of(layout).glob(f"{rank}*"):
        file.unlink()
    with pytest.raises(tc.Error, match=rank):
        tc.load(layout)


def test_what_a_lost_file_did_not_hold_can_be_read(copy_of):
    holder = index_of(copy_of("plain")).storage_data[classes.MetadataIndex("step")].relative_path
    next(file for file in Path("plain").glob("*.distcp") if file.name != holder).unlink()
    assert tc.load("plain", only="step") == {"step": 7}


def test_a_changed_bit_is_found_by_every_whole_read(copy_of):
    file = copy_of("plain") / "__0_0.distcp"
    contents = bytearray(file.read_bytes())
    contents[contents.index(whole_tensors()["grid"][0, :4].numpy().tobytes())] ^= 1
    file.write_bytes(contents)
    target = {"grid": np.zeros((5, 7), "f4")}
    reads = (tc.load, tc.verify, lambda it: tc.convert(it, "x.dcp"), lambda it: tc.load_into(it, target, False))
    for read in reads:
        with pytest.raises(tc.Error, match=r'__0_0.distcp: "grid".*CRC'):
            read("plain")
    tc.load("plain", verify=False)


def test_folders_as_people_keep_them(copy_of):
    folder = copy_of("plain")
    for name in (
        ".DS_Store",
        "._.metadata",
        ".___0_0.distcp",
        "__0_0.distcp.part",
        ".metadata.tmp",
        "model.safetensors",
    ):
        (folder / name).write_bytes(b"junk")
    (folder / "__1_0.distcp").rename("elsewhere")
    (folder / "__1_0.distcp").symlink_to("../elsewhere")
    for path in ("plain", "plain/", "plain/.metadata"):
        assert_equal(tc.load(path, "torch")["grid"], whole_tensors()["grid"])
    with pytest.raises(tc.Error, match=r"one rank's file.*open its folder"):
        tc.load("plain/__0_0.distcp")
    (folder / "model.safetensors").unlink()
    (folder / ".metadata").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tc.Error, match="git lfs pull"):
        tc.load("plain")


def test_one_ranks_safetensors_do_not_pass_for_the_model(runs):
    with pytest.raises(tc.Error, match="one rank's"):
        tc.convert(runs / "hub/shard-00001-model-00001-of-00002.safetensors", "model.safetensors")


def save_boxes(folder, whole, boxes, **attributes):
    """Saves `whole` as "x", from torch's own classes, with its pieces in turn row-major and column-major."""
    Path(folder).mkdir(exist_ok=True)
    chunks, places, file = [], {}, io.BytesIO()
    for at, box in enumerate(boxes):
        piece, offsets, start = whole[box].clone(), torch.Size(side.start for side in box), file.tell()
        reverse = list(range(piece.ndim))[::-1]
        torch.save(piece.permute(reverse).contiguous().permute(reverse) if at % 2 else piece, saved := io.BytesIO())
        chunks.append(classes.ChunkStorageMetadata(offsets, piece.shape))
        places[classes.MetadataIndex("x", offsets)] = _StorageInfo("__0_0.distcp", start, file.write(saved.getvalue()))
    tensor = classes.TensorStorageMetadata(classes.TensorProperties(whole.dtype), whole.shape, chunks)
    vars(index := classes.Metadata({"x": tensor}, storage_data=places)).update(attributes)
    Path(folder, "__0_0.distcp").write_bytes(file.getvalue())
    Path(folder, ".metadata").write_bytes(pickle.dumps(index))


@st.composite
def tilings(draw):
    shape = draw(st.lists(st.integers(1, 7), min_size=1, max_size=4))
    boxes = [tuple(slice(0, length) for length in shape)]
    for _ in range(draw(st.integers(0, 8))):
        box, axis = boxes.pop(draw(st.integers(0, len(boxes) - 1))), draw(st.integers(0, len(shape) - 1))
        cut = draw(st.integers(box[axis].start, box[axis].stop))
        halves = (slice(box[axis].start, cut), slice(cut, box[axis].stop))
        boxes += [(*box[:axis], half, *box[axis + 1 :]) for half in halves if half.start < half.stop]
    return shape, boxes, tuple(draw(st.slices(length)) for length in shape)


@settings(max_examples=60)
@given(tilings())
def test_any_boxes_give_any_slice(tiling):
    shape, boxes, index = tiling
    whole = torch.arange(int(np.prod(shape)), dtype=torch.int32).view(shape)
    save_boxes("boxes", whole, boxes)
    assert_equal(tc.open("boxes")["x"][index], whole.numpy()[index])
    assert_equal(tc.loads(tc.dumps(tc.open("boxes"), "npz"))["x"], whole.numpy())


def test_megatrons_flattened_blocks_get_their_shape_back():
    whole = torch.arange(24.0).view(4, 6)
    blocks = whole.view(2, 2, 3, 2).permute(0, 2, 1, 3).reshape(2, 3, 4)
    boxes = [np.s_[row : row + 1, 0:3, start:stop] for row in range(2) for start, stop in ((0, 3), (3, 4))]
    save_boxes("run", blocks, boxes, mcore_data={"x": {"nd_reformulated_orig_global_shape": (4, 6)}})
    torch.save({"iteration": 5}, "run/common.pt")
    with pytest.warns(tc.LossWarning, match="common.pt"):
        assert_equal(tc.load("run", "torch"), {"x": whole})


def first_place(index):
    return next(iter(index.storage_data.values()))


DAMAGE = {
    "lie in no stored piece": lambda index: index.state_dict_metadata["x"].chunks.pop(),
    "does not say where": lambda index: index.storage_data.popitem(),
    "overlap": lambda index: setattr(index.state_dict_metadata["x"].chunks[0], "sizes", torch.Size([3, 4])),
    "does not lie within": lambda index: setattr(index.state_dict_metadata["x"], "size", torch.Size([3, 4])),
    "must be int32": lambda index: setattr(index.state_dict_metadata["x"].properties, "dtype", torch.int32),
    "outside its folder": lambda index: setattr(first_place(index), "relative_path", "../__0_0.distcp"),
    "the same bytes": lambda index: setattr(first_place(index), "length", first_place(index).length + 1),
    "extension": lambda index: setattr(first_place(index), "transform_descriptors", ["stream.rot13/1"]),
    "nesting limit": lambda index: setattr(index, "planner_data", {"x": ("a",) * 200}),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_an_index_that_does_not_fit_its_files_is_refused(cause):
    save_boxes("run", torch.ones(4, 4), [np.s_[0:2, 0:4], np.s_[2:4, 0:4]])
    edit_index("run", DAMAGE[cause])
    with pytest.raises(tc.Error, match=cause):
        tc.load("run")


def test_a_claim_of_a_huge_tensor_allocates_nothing():
    def inflate(index):
        tensor = index.state_dict_metadata["x"]
        tensor.size = tensor.chunks[0].sizes = torch.Size([1 << 20, 1 << 20])

    save_boxes("run", torch.ones(4, 4), [np.s_[0:4, 0:4]])
    edit_index("run", inflate)
    for read in (tc.load, tc.verify, lambda path: tc.convert(path, "x.dcp")):
        with pytest.raises(tc.Error, match=r"limit|memory"):
            read("run")


class Trap:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_no_pickle_is_run_and_torch_is_not_needed():
    dcp.save({"x": torch.ones(2), "trap": Trap()}, checkpoint_id="run", no_dist=True)
    edit_index("run", lambda index: setattr(index, "storage_meta", Trap()))
    code = "import sys, tensorcask as tc; assert tc.load('run')['x'].sum() == 2 and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not Path("ran").exists()


def training_state(value):
    dtypes = [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.complex64, torch.uint16, torch.float4_e2m1fn_x2]
    return {
        "model": collections.OrderedDict({"fc.weight": torch.full((3, 2), value).T, "none": torch.ones(0, 3)}),
        "dtypes": [torch.full((2, 8), int(value), dtype=torch.uint8).view(dtype) for dtype in dtypes],
        "optimizer": {"state": {0: {"step": torch.tensor(value)}}, "groups": [{"betas": (value, 0.9), "params": [0]}]},
        "rng": {"python": random.Random(value).getstate(), "numpy": np.random.RandomState(int(value)).get_state()},
        "order": np.full(3, value),
        "beside": torch.full((1,), value),
        "pair": (torch.full((2,), value), "é"),
        "milestones": collections.Counter({10: int(value)}),
        "hooks": {},
        "best": None if value else 0.5,
    }


def test_dcp_load_fills_a_training_state_from_ours():
    tc.save("run", training_state(1.0), format="dcp", metadata={"by": "me"})
    dcp.save(training_state(1.0), checkpoint_id="theirs", no_dist=True)
    assert index_of("run").planner_data == index_of("theirs").planner_data
    target = training_state(0.0)
    dcp.load(target, checkpoint_id="run", no_dist=True)
    # torch puts what it has loaded under the key's text.
    assert target.pop("milestones")["10"] == 1
    assert_equal(target, {key: value for key, value in training_state(1.0).items() if key != "milestones"})
    assert_equal(tc.load("run", "torch"), training_state(1.0))
    assert tc.open("run").metadata == {"by": "me"}


def test_an_index_that_another_program_has_edited_counts():
    tc.save("run.dcp", {"a": {1: np.ones(2)}, "b": np.ones(1)})
    edit_index("run.dcp", lambda index: index.state_dict_metadata.pop("b"))
    assert_equal(tc.load("run.dcp"), {"a": {"1": np.ones(2)}})


@pytest.mark.parametrize("shape", [(1100, 4000), (2, 4_200_001)])
def test_large_tensors_are_cut_into_pieces(shape):
    whole = torch.arange(shape[0] * shape[1], dtype=torch.int32).view(shape)
    tc.save("run.dcp", {"x": whole})
    sizes = [chunk.sizes.numel() * 4 for chunk in index_of("run.dcp").state_dict_metadata["x"].chunks]
    assert len(sizes) > 1 and max(sizes) <= 16 << 20
    dcp.load(target := {"x": torch.zeros_like(whole)}, checkpoint_id="run.dcp", no_dist=True)
    assert torch.equal(target["x"], whole) and torch.equal(tc.load("run.dcp", "torch")["x"], whole)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, "would call both"),
        ({"names": np.array(["a"])}, "cannot hold"),
        ({"x": torch.eye(2).to_sparse()}, "sparse"),
    ],
)
def test_what_dcp_load_could_not_read_is_refused(tree, cause):
    with pytest.raises(tc.Error, match=cause):
        tc.save("run.dcp", tree)
    assert list(Path().iterdir()) == []


def test_a_save_replaces_the_old_ranks_files_and_no_others(copy_of, cli):
    folder = copy_of("plain")
    (folder / "notes.txt").write_text("mine")
    with warnings.catch_warnings(action="error"):
        old = tc.open(folder)
        cli("convert", folder, folder, "--format", "dcp", "--only", "grid", "--dtype", "float64")
    assert sorted(file.name for file in folder.iterdir()) == [".metadata", "__0_0.distcp", "notes.txt"]
    assert_equal(merged_by_torch(folder), {"grid": whole_tensors()["grid"].double()})
    assert_equal(old["rows"][...], whole_tensors()["rows"].numpy())


@pytest.mark.parametrize("path", ["run.pt", "run.cask", "run.dcp"])
def test_a_resumed_run_continues_bit_for_bit(path):
    def begin(seed):
        for set_seed in (torch.manual_seed, np.random.seed, random.seed):
            set_seed(seed)
        model = torch.nn.Sequential(
            torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
        )
        optimizer = torch.optim.AdamW(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])

    def train(model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            (model(torch.randn(5, 4)) - np.random.normal() * random.random()).square().mean().backward()
            optimizer.step()
            scheduler.step()
        return model.state_dict()

    train(*(run := begin(0)))
    state = dict(zip(("model", "optimizer", "scheduler"), (part.state_dict() for part in run), strict=True))
    saving = tc.save_async(path, state | {"rng": [torch.get_rng_state(), np.random.get_state(), random.getstate()]})
    uninterrupted = train(*run)
    saving.result()

    model, optimizer, scheduler = begin(1)
    tc.load_into(path, model, root="model")
    state = tc.load(path, "torch", exclude="model")
    optimizer.load_state_dict(state["optimizer"])
    scheduler.load_state_dict(state["scheduler"])
    for set_state, value in zip((torch.set_rng_state, np.random.set_state, random.setstate), state["rng"], strict=True):
        set_state(value)
    assert_equal(train(model, optimizer, scheduler), uninterrupted)


def test_integer_keys_of_an_optimizer_and_a_scheduler_come_back_from_torchs_checkpoint():
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5])
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    dcp.save(
        {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}, checkpoint_id="run", no_dist=True
    )
    loaded = tc.load("run", "torch")
    assert_equal(loaded["optimizer"]["state"], optimizer.state_dict()["state"])
    assert loaded["scheduler"]["milestones"] == {5: 1}


@pytest.mark.parametrize("scalar", [np.float64, np.float32, np.int64])
def test_dcp_load_takes_numpys_scalars(scalar):
    tc.save("run.dcp", {"best": scalar(3), "t": torch.ones(1)})
    dcp.load(state := {"best": scalar(0), "t": torch.zeros(1)}, checkpoint_id="run.dcp", no_dist=True)
    assert state == {"best": 3, "t": 1}
