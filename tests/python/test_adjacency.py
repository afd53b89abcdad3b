"""Shards in which the members of a sample lie apart."""

import gzip
import io
import json
import random
import subprocess
import tarfile
from pathlib import Path

import pytest

import tensorcask as tc
import tensorcask.torch

pytestmark = pytest.mark.usefixtures("in_tmp_path")
KEYS = [f"{number:03}" for number in range(200)]
SORTED = [f"{key}.{field}" for key in KEYS for field in ("cls", "txt")]
APART = {
    "by field": sorted(SORTED, key=lambda name: name[4:]),
    "as a folder lists them": random.Random(0).sample(SORTED, len(SORTED)),
    "a field added later": SORTED + [f"{key}.id" for key in KEYS],
    "one member last": SORTED[1:] + SORTED[:1],
    "one member in the middle": SORTED[1:300] + SORTED[:1] + SORTED[300:],
}


def tar_of(names):
    members = [tarfile.TarInfo(name) for name in names]
    for member in members:
        member.size = 1
    return b"".join(member.tobuf() + b"1".ljust(512, b"\0") for member in members) + bytes(1024)


def refused():
    return pytest.raises(tc.Error, match=r"not adjacent.*tar --sort=name")


@pytest.mark.parametrize("names", APART.values(), ids=APART)
def test_a_file_is_refused_before_its_first_sample(names):
    Path("a.tar").write_bytes(tar_of(names))
    Path("a.tar.gz").write_bytes(gzip.compress(tar_of(names)))
    Path("a.json").write_text(json.dumps({"wids_version": 1, "shardlist": [{"url": "a.tar", "nsamples": 200}]}))
    for shards in ("a.tar", "a.tar.gz", "a.json"):
        for options in ({}, {"skip_damaged": True}, {"batch_size": 2}):
            with refused():
                next(tc.samples(shards, **options))
            with refused():
                next(iter(tc.torch.ShardDataset(shards, shuffle=0, **options)))
    for shards in ("a.tar", "a.json"):
        with refused():
            tc.Dataset(shards)[0]


@pytest.mark.parametrize("names", APART.values(), ids=APART)
def test_a_stream_is_refused_where_a_key_comes_back(names):
    with refused():
        list(tc.samples(io.BytesIO(tar_of(names))))


def test_a_part_in_the_middle_of_a_file_is_never_given():
    Path("a.tar").write_bytes(tar_of(SORTED[:201] + SORTED[202:300] + SORTED[201:202] + SORTED[300:]))
    given = []
    with refused():
        given.extend(sample.keys() for sample in tc.samples("a.tar"))
    assert len(given) == 100 and all("txt" in fields for fields in given)


def test_the_way_out_works():
    Path("a.tar").write_bytes(tar_of(APART["as a folder lists them"]))
    subprocess.run("mkdir d && tar -xf a.tar -C d && tar --sort=name -cf b.tar d", shell=True, check=True)
    assert [(sample["cls"], sample["txt"]) for sample in tc.samples("b.tar")] == 200 * [(1, "1")]


def test_optional_fields_and_repeated_keys_are_no_fault():
    optional = [name for name in SORTED if name[2:] not in ("3.cls", "7.txt")] + ["200.id"]
    Path("optional.tar").write_bytes(tar_of(optional))
    Path("twice.tar").write_bytes(tar_of(optional) + tar_of(SORTED))
    Path("ids.tar").write_bytes(tar_of([f"{key}.id" for key in KEYS]))
    shards = ["optional.tar", "twice.tar", "ids.tar"]
    assert len(list(tc.samples(shards))) == len(tc.Dataset(shards)) == len(list(tc.torch.ShardDataset(shards))) == 802


def test_the_writer_makes_no_such_shard():
    with tc.ShardWriter("a-%d.tar", max_samples=3) as writer:
        writer.write({"__key__": "a", "cls": 1})
        writer.write({"__key__": "b", "cls": 2})
        for _ in range(2):
            with pytest.raises(tc.Error, match="write them as one sample"):
                writer.write({"__key__": "a", "txt": "one"})
        writer.write({"__key__": "a", "cls": 3})
        writer.write({"__key__": "b", "txt": "in the next shard"})
    assert len(list(tc.samples("a-{0..1}.tar"))) == 4
