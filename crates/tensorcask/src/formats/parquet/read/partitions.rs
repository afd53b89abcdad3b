//! The columns that Hive's layout keeps in the names of folders, as in `year=2024/part-0.parquet`.

use indexmap::IndexMap;

use crate::{
    engine::LazyTensor,
    error::{Result, bail},
    formats::strings::Strings,
    layout::Layout,
    tensor::Tensor,
};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// For each part that has rows: its path, the text of its value, and the number of its rows.
pub(super) type Partition<'a> = Vec<(&'a str, Vec<u8>, u64)>;

/// By the name of each key. `parts` are the paths and the numbers of rows.
pub(super) fn find<'a>(parts: impl Iterator<Item = (&'a str, u64)>) -> IndexMap<String, Partition<'a>> {
    let decode = |text| percent_encoding::percent_decode_str(text);
    let mut keys: IndexMap<String, Partition<'a>> = IndexMap::new();
    for (path, rows) in parts {
        let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
        for (key, value) in folders.split('/').filter_map(|folder| folder.split_once('=')) {
            keys.entry(decode(key).decode_utf8_lossy().into()).or_default().push((path, decode(value).collect(), rows));
        }
    }
    keys
}

/// int64 if all values are integers as they print, and else strings.
pub(super) fn tensor(partition: &Partition<'_>, parts: usize) -> Result<LazyTensor> {
    if let Some((path, ..)) = partition.iter().find(|(_, value, _)| value == NULL.as_bytes()) {
        bail!(Unsupported, "it is null in {path}, which a tensor cannot hold; leave the column out (--exclude)");
    } else if partition.len() != parts {
        bail!(Unsupported, "not all parts lie in one folder of that name; leave the column out (--exclude)");
    }
    let integer = |(_, value, _): &(_, Vec<u8>, _)| {
        str::from_utf8(value).ok()?.parse::<i64>().ok().filter(|number| number.to_string().as_bytes() == value)
    };
    let values = match partition.iter().map(integer).collect::<Option<Vec<_>>>() {
        Some(integers) => Tensor::from_vec(integers, &[parts])?,
        None => {
            let mut strings = Strings::default();
            partition.iter().for_each(|(_, value, _)| strings.push(value));
            strings.into_tensor(Layout::row_major(&[parts])?)?.load()?
        }
    };
    let repeated = |(at, &(.., rows)): (usize, &(_, _, u64))| {
        values.as_strided(&[usize::try_from(rows).unwrap_or(usize::MAX)], &[0], at).map(LazyTensor::from)
    };
    LazyTensor::concat(&partition.iter().enumerate().map(repeated).collect::<Result<Vec<_>>>()?)
}
