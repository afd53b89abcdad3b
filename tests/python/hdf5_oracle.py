"""Compares what tensorcask reads from a file with what h5py and netCDF4 read."""

import io

import h5py
import netCDF4
import numpy as np

import tensorcask as tc
from arrays import assert_same

HIDDEN = {"DIMENSION_LABELS", "DIMENSION_LIST", "REFERENCE_LIST", "__tensorcask__"}


def with_axis_names(tree, names):
    """An open file with the arrays of `tree`, and the names of the axes of some."""
    with h5py.File(stored := io.BytesIO(), "w", track_order=True) as file:
        for name, array in tree.items():
            file[name] = array
            for axis, label in zip(file[name].dims, names.get(name, ()), strict=False):
                axis.label = label
    return tc.open(io.BytesIO(stored.getvalue()))


def with_fixed_strings(array):
    """The array with strings of one width in place of h5py's objects."""
    array = np.asarray(array, dtype=object if isinstance(array, bytes | str) and not hasattr(array, "dtype") else None)
    if array.dtype == object:
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
        return np.array(texts, dtype=str).reshape(array.shape)
    return array


def assert_same_elements(ours, theirs):
    theirs = with_fixed_strings(theirs)
    if theirs.dtype.names:
        assert set(ours.dtype.names) == set(theirs.dtype.names)
        for name in theirs.dtype.names:
            assert_same_elements(ours[name], theirs[name])
    else:
        assert_same(ours, theirs)


def assert_same_attribute(ours, theirs):
    """Text is str and lists of it. All else has the type that the library gives it."""
    if isinstance(theirs, h5py.Empty):
        assert ours is None
    elif isinstance(theirs, str | list):
        assert ours == theirs
    elif isinstance(theirs, np.ndarray) and theirs.dtype == object:
        assert ours == theirs.tolist()
    else:
        assert isinstance(ours, type(theirs))
        assert_same_elements(np.asarray(ours), np.asarray(theirs))


def assert_same_attributes(ours, theirs):
    assert list(ours) == list(theirs)
    for name, value in theirs.items():
        assert_same_attribute(ours[name], value)


def assert_as_h5py_reads(path, **options):
    """Returns the names of the datasets."""
    ours, names = tc.open(path, **options), []

    def visit(group, prefix):
        for name, item in group.items():
            is_scale = isinstance(item, h5py.Dataset) and item.is_scale
            if isinstance(item, h5py.Datatype) or (is_scale and b"not a netCDF variable" in item.attrs["NAME"]):
                continue
            hidden = HIDDEN | ({"CLASS", "NAME"} if is_scale else set())
            shown = {key: item.attrs[key] for key in item.attrs if key not in hidden}
            assert_same_attributes(ours.attributes.get(prefix + name, {}), shown)
            if isinstance(item, h5py.Group):
                visit(item, f"{prefix}{name}/")
            else:
                names.append(prefix + name)
                assert_same_elements(ours[prefix + name][...], item[...])
                assert (ours[prefix + name].chunks or ())[: item.ndim] == (item.chunks or ())

    with h5py.File(path) as file:
        assert_same_attributes(ours.metadata, {key: file.attrs[key] for key in file.attrs if key not in HIDDEN})
        visit(file, "")
    assert [name for name in ours if isinstance(ours[name], tc.LazyTensor)] == names
    return names


def assert_as_netcdf4_reads(path):
    """Returns the names of the variables."""
    ours, names = tc.open(path), []

    def visit(group, prefix):
        assert_same_attributes(ours.attributes.get(prefix[:-1], {}) if prefix else ours.metadata, group.__dict__)
        for name, variable in group.variables.items():
            lazy = ours[prefix + name]
            names.append(prefix + name)
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            assert_same_elements(lazy[...], variable[...])
            assert_same_attributes(lazy.attrs, variable.__dict__)
            assert tuple(lazy.dim_names or ()) == tuple(it for it in variable.dimensions if "phony_dim" not in it)
        for name, inner in group.groups.items():
            visit(inner, f"{prefix}{name}/")

    with netCDF4.Dataset(path) as file:
        visit(file, "")
    assert sorted(name for name in ours if isinstance(ours[name], tc.LazyTensor)) == sorted(names)
    return names
