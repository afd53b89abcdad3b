//! Puts blocks together into a larger one: what merging keys and joining maps have in common.
//!
//! The labels are worked out first. Then all arrays are written once, front to back and on all cores. Lazy
//! values become views of their parts instead.

use super::{BlockValues, Labels, TensorBlock, rows::RowSet, values::replace_all};
use crate::{
    buffer::{Buffer, HUGE_PAGE, memory_size},
    engine::LazyTensor,
    error::{Result, bail, err},
    layout::Layout,
    parallel::Workers,
    tensor::{Spec, Tensor},
};

/// Placing a row of labels costs about as much as copying this many bytes.
const COST_OF_A_ROW: u64 = 128;

/// Neighbouring properties that stay neighbours.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) len: usize,
}

/// The runs that send each property to the given place.
pub(super) fn runs_of(places: impl Iterator<Item = usize>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (from, to) in places.enumerate() {
        match runs.last_mut() {
            Some(last) if last.to + last.len == to => last.len += 1,
            _ => runs.push(Run { from, to, len: 1 }),
        }
    }
    runs
}

/// A block, and where its entries go.
pub(super) struct Part<'a, V = Tensor> {
    pub(super) block: &'a TensorBlock<V>,
    /// The new number of each sample.
    pub(super) rows: Vec<usize>,
    pub(super) columns: Vec<Run>,
}

/// An array that is yet to be written.
pub(super) struct Assembly {
    spec: Spec,
    /// Row-major, each with its columns.
    sources: Vec<(Tensor, Vec<Run>)>,
    /// The source and its row, for all that goes into the first row, then the second, and so on.
    entries: Vec<(usize, usize)>,
    /// Where the entries of each row start, and where the last ones end.
    starts: Vec<usize>,
}

pub(super) type Planned = TensorBlock<Assembly>;

/// Makes the values of some shape from their parts.
pub(super) type Combine<V, W> = fn(Vec<Part<'_, V>>, &[usize]) -> Result<W>;

/// For parts that each have all properties, and whose rows follow each other.
pub(super) fn one_below_another<V: BlockValues>(parts: Vec<Part<'_, V>>, _: &[usize]) -> Result<LazyTensor> {
    LazyTensor::concat(&Vec::from_iter(parts.iter().map(|part| part.block.values.lazy())))
}

/// For parts whose properties follow each other. The rows that a part lacks are zero.
pub(super) fn side_by_side<V: BlockValues>(parts: Vec<Part<'_, V>>, shape: &[usize]) -> Result<LazyTensor> {
    let with_all_rows = |part: &Part<'_, V>| {
        let values = part.block.values.lazy();
        if part.rows.iter().copied().eq(0..shape[0]) {
            return Ok(values);
        }
        let mut sources = vec![part.rows.len(); shape[0]];
        part.rows.iter().enumerate().for_each(|(from, &to)| sources[to] = from);
        let row = [&[1], &values.shape()[1..]].concat();
        let zeros = Tensor::zeros(values.dtype().clone(), &[])?.as_strided(&row, &vec![0; row.len()], 0)?;
        LazyTensor::concat(&[values, zeros.into()])?.take_columns(vec![(0, sources.into())])
    };
    LazyTensor::concat_along(shape.len() - 1, &parts.iter().map(with_all_rows).collect::<Result<Vec<_>>>()?)
}

impl Assembly {
    pub(super) fn of<V: BlockValues>(parts: Vec<Part<'_, V>>, shape: &[usize]) -> Result<Self> {
        let spec = Spec::new(parts[0].block.values.dtype().clone(), Layout::row_major(shape)?)?;
        let mut starts = vec![0; shape[0] + 2];
        parts.iter().flat_map(|part| &part.rows).for_each(|&row| starts[row + 2] += 1);
        (2..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        let mut entries = vec![(0, 0); starts[shape[0] + 1]];
        for (source, part) in parts.iter().enumerate() {
            for (from, &to) in part.rows.iter().enumerate() {
                entries[starts[to + 1]] = (source, from);
                starts[to + 1] += 1;
            }
        }
        starts.pop();
        let source = |part: Part<'_, V>| Ok((part.block.values.lazy().share_or_load()?, part.columns));
        Ok(Self { spec, sources: parts.into_iter().map(source).collect::<Result<_>>()?, entries, starts })
    }

    fn row_bytes(&self) -> usize {
        self.spec.shape()[1..].iter().product::<usize>() * self.spec.dtype.block().1
    }

    /// Writes whole rows, from `first` on, into zeroed memory. `sources` are the bytes of the sources.
    fn write(&self, sources: &[&[u8]], first: usize, dst: &mut [u8], fill: Option<&[u8]>) {
        let (item, row_bytes) = (self.spec.dtype.block().1, self.row_bytes());
        let line = self.spec.shape()[self.spec.shape().len() - 1] * item;
        let lines = row_bytes / line;
        let filled = fill.map(|element| element.repeat(row_bytes / item));
        for (row, dst) in (first..).zip(dst.chunks_exact_mut(row_bytes)) {
            if let Some(filled) = &filled {
                dst.copy_from_slice(filled);
            }
            for &(source, from) in &self.entries[self.starts[row]..self.starts[row + 1]] {
                let (tensor, runs) = &self.sources[source];
                let source_line = tensor.shape()[tensor.rank() - 1] * item;
                let src = &sources[source][from * lines * source_line..][..lines * source_line];
                for run in runs {
                    let (from, to, len) = (run.from * item, run.to * item, run.len * item);
                    if len == line && len == source_line {
                        dst.copy_from_slice(src);
                        continue;
                    }
                    let pairs = src.chunks_exact(source_line).zip(dst.chunks_exact_mut(line));
                    pairs.for_each(|(src, dst)| dst[to..][..len].copy_from_slice(&src[from..][..len]));
                }
            }
        }
    }
}

/// The block that the parts make up. The rows of its gradients are united, and with `sorts` sorted.
pub(super) fn plan<V: BlockValues, W>(
    parts: Vec<Part<'_, V>>,
    samples: Labels,
    properties: &Labels,
    sorts: bool,
    combine: Combine<V, W>,
) -> Result<TensorBlock<W>> {
    let first = parts[0].block;
    for Part { block, .. } in &parts[1..] {
        let (ours, theirs) = (first.values.dtype(), block.values.dtype());
        if ours != theirs {
            bail!(InvalidArgument, "blocks of {ours} and of {theirs} cannot be put together");
        } else if block.components != first.components {
            bail!(InvalidArgument, "blocks that are put together must have the same components");
        } else if block.paired_gradients(first).is_none() {
            let (ours, theirs) = (first.gradient_names(), block.gradient_names());
            bail!(InvalidArgument, "blocks with the gradients {ours:?} and {theirs:?} cannot be put together");
        }
    }
    let gradient = |(name, _): (&str, _)| match plan_gradient(&parts, name, properties, sorts, combine) {
        Ok(planned) => Ok((name.to_owned(), planned)),
        Err(error) => Err(error.context(format_args!("gradient {name:?}"))),
    };
    let gradients = first.gradients().map(gradient).collect::<Result<_>>()?;
    let shape = Vec::from_iter([&samples].into_iter().chain(&first.components).chain([properties]).map(Labels::len));
    let (components, properties) = (first.components.clone(), properties.clone());
    Ok(TensorBlock { values: combine(parts, &shape)?, samples, components, properties, gradients })
}

fn plan_gradient<V: BlockValues, W>(
    parents: &[Part<'_, V>],
    name: &str,
    properties: &Labels,
    sorts: bool,
    combine: Combine<V, W>,
) -> Result<TensorBlock<W>> {
    let gradients = Vec::from_iter(parents.iter().filter_map(|parent| parent.block.gradient(name)));
    let names = gradients[0].samples.names();
    let mut all = RowSet::new(names.len(), gradients.iter().map(|gradient| gradient.samples.len()).sum());
    let (mut parts, mut renumbered) = (Vec::new(), vec![0; names.len()]);
    for (parent, block) in parents.iter().zip(gradients) {
        if block.samples.names() != names {
            bail!(InvalidArgument, "the sample names {names:?} and {:?} differ", block.samples.names());
        }
        let place = |row: &[i32]| {
            renumbered.copy_from_slice(row);
            renumbered[0] = i32::try_from(parent.rows[row[0] as usize])
                .map_err(|_| err!(LimitExceeded, "there are more samples than an int32 can number"))?;
            Ok(all.insert(&renumbered))
        };
        let rows = block.samples.rows().map(place).collect::<Result<_>>()?;
        parts.push(Part { block, rows, columns: parent.columns.clone() });
    }
    let values = if sorts { all.into_sorted(parts.iter_mut().flat_map(|part| &mut part.rows)) } else { all.values };
    plan(parts, Labels::of_distinct(names.to_vec(), values)?, properties, sorts, combine)
}

/// Plans a block for each group, and writes them all. Entries that no part supplies get `fill`, a scalar.
pub(super) fn assemble<G: Sync>(
    groups: &[G],
    samples_in_all: usize,
    fill: Option<&Tensor>,
    plan_group: impl Fn(usize, &G) -> Result<Planned> + Sync,
) -> Result<Vec<TensorBlock>> {
    let job = Workers::default().job(0);
    let mut planned: Vec<Option<Result<Planned>>> = groups.iter().map(|_| None).collect();
    let tasks = groups.iter().zip(&mut planned).enumerate().collect();
    job.for_each(tasks, samples_in_all as u64 * COST_OF_A_ROW, |(at, (group, place))| {
        // The error of the first group is reported, whichever thread comes first.
        *place = Some(plan_group(at, group));
        Ok(())
    })?;
    let planned: Vec<Planned> = planned.into_iter().flatten().collect::<Result<_>>()?;
    let fill = fill.map(Tensor::as_bytes).transpose()?.filter(|bytes| bytes.iter().any(|&byte| byte != 0));
    replace_all(&planned, |arrays| {
        let lens: Vec<usize> = arrays.iter().map(|array| memory_size(array.spec.byte_len())).collect::<Result<_>>()?;
        let mut buffers = Buffer::zeroed_batch(&lens)?;
        let sources = arrays.iter().map(|array| array.sources.iter().map(|(tensor, _)| tensor.as_bytes()).collect());
        let sources: Vec<Vec<&[u8]>> = sources.collect::<Result<_>>()?;
        let mut tasks = Vec::new();
        for (at, buffer) in buffers.iter_mut().enumerate().filter(|(_, buffer)| buffer.len() > 0) {
            // Tasks of a few huge pages rarely fault in the same one at the same time.
            let rows = (2 * HUGE_PAGE).div_ceil(arrays[at].row_bytes());
            let pieces = buffer.fresh_mut().chunks_mut(rows * arrays[at].row_bytes());
            tasks.extend(pieces.enumerate().map(|(piece, dst)| (at, piece * rows, dst)));
        }
        job.for_each(tasks, lens.iter().map(|&len| len as u64).sum(), |(at, first, dst)| {
            arrays[at].write(&sources[at], first, dst, fill);
            Ok(())
        })?;
        arrays.iter().zip(buffers).map(|(array, buffer)| Tensor::from_parts(array.spec.clone(), buffer)).collect()
    })
}
