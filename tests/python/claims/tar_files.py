"""Claims in tar files and in indexes."""

import json
import tarfile

from claims.common import GIB, HUGE, MIB, OVER_A_LIMIT, claim, gz, repeated, zstd
from claims.numpy_files import npy


def tar_header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def tar(members):
    blocks = (tar_header(name, len(data)) + data + bytes(-len(data) % 512) for name, data in members.items())
    return b"".join(blocks) + bytes(1024)


@claim("tar", "truncated")
def tar_member_size():
    return tar_header("0.npy", HUGE) + bytes(1024)


@claim("tar", "extension of")
def tar_pax_size():
    return tar_header("pax", GIB, tarfile.XHDTYPE) + bytes(1024)


@claim("tar", "recursion limit|nesting limit", "verify")
def tar_json_nesting():
    return tar({"0.json": b"[" * 90_000})


@claim("tar.gz", OVER_A_LIMIT, "verify")
def tar_gzip_field():
    return gz(tar({"0.npy.gz": repeated(gz, npy(shape=(16 * GIB,)), b"\0", 16 * GIB)}))


@claim("tar", OVER_A_LIMIT, "verify")
def tar_json_values():
    return tar({"0.json.gz": repeated(gz, b"[", b"0,", 40_000_000, b"0]")})


@claim("tar.gz", OVER_A_LIMIT, "verify")
def tar_wrapped_fields_that_add_up():
    field = zstd(npy(shape=(15 * MIB,), data=bytes(15 * MIB)))
    return gz(tar({f"{number}.npz": field for number in range(1000)}))


@claim("json", "deep|nesting limit|index_bytes limit")
def wids_index_that_names_itself():
    shards = {"base": "x" * 40_000, "shardlist": [{"url": "a", "nsamples": 1}] * 1500}
    return json.dumps({"wids_version": 1, "datasets": [shards, {"source_url": "tiny.json"}]}).encode()


@claim("index.json.zst", OVER_A_LIMIT)
def shard_index_values():
    return repeated(zstd, b'{"weight_map": {}, "metadata": {"x": [', b"0,", 40_000_000, b"0]}}")
