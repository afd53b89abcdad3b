//! Random grids, boxes, selections and rechunkings, against a model that works element by element.

use std::sync::{
    Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use fastrand::Rng;

use super::{blocks::BlockSizes, row_major::RowMajorReader, write::stream_chunks_in, *};
use crate::{
    buffer::Buffer,
    codec::pipeline::{Codec, Decoded, Pipeline, steps::Checksum},
    error::ErrorKind,
    layout::{Bounds, Index, Layout, shape_of, unravel, volume},
    parallel::{Workers, lock},
    storage::{Pass, Reader, Region},
};

const FILL: u32 = 7;

/// The elements of a tensor, in row-major order.
#[derive(Clone, Debug)]
struct Model {
    shape: Vec<usize>,
    values: Vec<u32>,
}

impl Model {
    fn of(shape: &[usize], value: impl Fn(&[usize]) -> u32) -> Self {
        let values = (0..shape.iter().product::<usize>()).map(|flat| value(&unravel(flat as u64, shape)));
        Self { shape: shape.into(), values: values.collect() }
    }

    fn counting(shape: &[usize]) -> Self {
        Self { shape: shape.into(), values: (100..).take(shape.iter().product()).collect() }
    }

    fn flat(&self, point: &[usize]) -> usize {
        point.iter().zip(&self.shape).fold(0, |flat, (at, len)| flat * len + at)
    }

    /// A box of `shape` from the corner of `bounds` on, with `FILL` where it leaves the array.
    fn cut(&self, bounds: &Bounds, shape: &[usize]) -> Self {
        Self::of(shape, |within| {
            let point: Vec<_> = within.iter().zip(bounds).map(|(at, side)| side.start + at).collect();
            let is_inside = point.iter().zip(&self.shape).all(|(at, len)| at < len);
            if is_inside { self.values[self.flat(&point)] } else { FILL }
        })
    }

    fn erase(&mut self, bounds: &Bounds) {
        for number in 0..volume(bounds) as u64 {
            let within = unravel(number, &shape_of(bounds));
            let flat = self.flat(&within.iter().zip(bounds).map(|(at, side)| side.start + at).collect::<Vec<_>>());
            self.values[flat] = FILL;
        }
    }

    fn tensor(&self) -> Tensor {
        Tensor::from_vec(self.values.clone(), &self.shape).unwrap()
    }

    fn from_tensor(tensor: Result<Tensor>) -> Self {
        let tensor = tensor.unwrap();
        Self { shape: tensor.shape().into(), values: tensor.to_vec().unwrap() }
    }
}

/// Counts how often it decodes.
struct Counted(Arc<AtomicUsize>);

impl Codec for Counted {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        Checksum::FLETCHER32.encode(decoded, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], verify: bool) -> Result<Decoded> {
        self.0.fetch_add(1, Relaxed);
        Checksum::FLETCHER32.decode(encoded, room, verify)
    }
}

#[derive(Default)]
struct Source {
    chunks: Vec<Option<LazyTensor>>,
    stored: Option<StoredSize>,
    requested: Arc<Mutex<Vec<u64>>>,
}

impl ChunkSource for Source {
    fn batch<'a>(&'a self, indices: &'a [u64], _: &'a Job) -> Result<ChunkBatch<'a>> {
        lock(&self.requested).extend(indices);
        Ok(Box::new(|position| Ok(self.chunks.get(indices[position] as usize).cloned().flatten())))
    }

    fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
        Ok(self.stored)
    }
}

fn fill() -> Missing {
    Missing::Fill(Tensor::from_vec(vec![FILL], &[]).unwrap())
}

fn chunked(grid: Grid, missing: Missing, source: Source) -> LazyTensor {
    LazyTensor::chunked(DType::UInt32, grid, missing, source, &Limits::new()).unwrap()
}

fn regular(shape: &[usize], chunk_shape: &[usize]) -> Grid {
    Grid::Regular(RegularGrid::new(shape, chunk_shape).unwrap())
}

fn random_order(rank: usize, rng: &mut Rng) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rank);
    rng.shuffle(&mut order);
    order
}

fn encoded(model: &Model, pipeline: Pipeline) -> LazyTensor {
    let mut bytes = Vec::new();
    pipeline.encode(bytemuck::cast_slice(&model.values), 4, &model.shape, &mut bytes).unwrap();
    let stored = Region::of_buffer(Buffer::from_vec(bytes));
    LazyTensor::encoded(stored, &Arc::new(pipeline), DType::UInt32, &model.shape, &Limits::new()).unwrap()
}

/// The model in any kind of storage. Where a grid leaves something out, the model is changed.
fn random_storage(model: &mut Model, depth: usize, rng: &mut Rng) -> LazyTensor {
    let transposed = Pipeline::default().transposed(&random_order(model.shape.len(), rng)).unwrap();
    match rng.u8(if depth == 0 {
        2..7
    } else if depth == 2 {
        0..3
    } else {
        0..7
    }) {
        0 if rng.u8(..3) == 0 => random_blocks(model, depth - 1, rng),
        0 => random_grid(model, depth - 1, rng),
        1 => random_boxes(model, depth - 1, rng),
        2 => encoded(model, transposed).cast(DType::Int64).unwrap().cast(DType::UInt32).unwrap(),
        3 => encoded(model, transposed.then(Checksum::FLETCHER32)),
        4 => model.tensor().into(),
        kind => {
            let plain = encoded(model, transposed);
            let bytes = plain.storage().head(usize::MAX).unwrap();
            let (len, crc) = (bytes.len() as u64, crc32fast::hash(&bytes));
            let stream = Region::sequential(len, move |_| Ok(Box::new(std::io::Cursor::new(bytes.clone()))));
            let storage = if kind == 5 { stream } else { plain.storage().clone() }.with_crc32(crc);
            LazyTensor::dense(&storage, 0, DType::UInt32, plain.spec().layout.clone()).unwrap()
        }
    }
}

/// The chunk at `bounds`, unless it is left out.
fn random_chunk(
    model: &mut Model,
    bounds: &Bounds,
    shape: &[usize],
    depth: usize,
    rng: &mut Rng,
) -> Option<LazyTensor> {
    if rng.u8(..6) == 0 {
        model.erase(bounds);
        return None;
    }
    let mut part = model.cut(bounds, shape);
    let chunk = random_storage(&mut part, depth, rng);
    for number in 0..volume(bounds) as u64 {
        let within = unravel(number, &shape_of(bounds));
        let flat = model.flat(&within.iter().zip(bounds).map(|(at, side)| side.start + at).collect::<Vec<_>>());
        model.values[flat] = part.values[part.flat(&within)];
    }
    Some(chunk)
}

fn random_chunk_shape(shape: &[usize], rng: &mut Rng) -> Vec<usize> {
    shape.iter().map(|&len| rng.usize(1..len + 3)).collect()
}

fn random_grid(model: &mut Model, depth: usize, rng: &mut Rng) -> LazyTensor {
    let grid = RegularGrid::new(&model.shape, &random_chunk_shape(&model.shape, rng)).unwrap();
    let chunk = |index: u64| {
        let bounds = grid.bounds(index);
        let shape = if rng.bool() { grid.chunk_shape().into() } else { shape_of(&bounds) };
        random_chunk(model, &bounds, &shape, depth, rng)
    };
    let chunks = (0..grid.chunk_count()).map(chunk).collect();
    chunked(Grid::Regular(grid), fill(), Source { chunks, ..Source::default() })
}

fn random_blocks(model: &mut Model, depth: usize, rng: &mut Rng) -> LazyTensor {
    let outer = RegularGrid::new(&model.shape, &random_chunk_shape(&model.shape, rng)).unwrap();
    let grid = BlockedGrid::new(outer.clone(), &random_chunk_shape(&outer.clipped_chunk_shape(), rng)).unwrap();
    let mut chunks = Vec::new();
    for index in 0..outer.chunk_count() {
        let (chunk, blocks) = (outer.bounds(index), grid.blocks_in(&shape_of(&outer.bounds(index))));
        assert_eq!(grid.first_block(index), chunks.len() as u64);
        for within in (0..blocks.chunk_count()).map(|block| blocks.bounds(block)) {
            let sides = within.iter().zip(&chunk).map(|(side, outer)| outer.start + side.start..outer.start + side.end);
            assert_eq!(grid.shape_of_block(chunks.len() as u64), shape_of(&within));
            chunks.push(random_chunk(model, &sides.collect(), &shape_of(&within), depth, rng));
        }
    }
    assert_eq!(grid.block_count(), chunks.len() as u64);
    chunked(Grid::Blocked(grid), fill(), Source { chunks, ..Source::default() })
}

fn random_boxes(model: &mut Model, depth: usize, rng: &mut Rng) -> LazyTensor {
    let mut boxes: Vec<Bounds> = vec![model.shape.iter().map(|&len| 0..len).collect()];
    for _ in 0..if model.shape.is_empty() { 0 } else { rng.usize(..8) } {
        let (mut first, axis) = (boxes.swap_remove(rng.usize(..boxes.len())), rng.usize(..model.shape.len()));
        let mut second = first.clone();
        first[axis].end = rng.usize(first[axis].start..=first[axis].end);
        second[axis].start = first[axis].end;
        boxes.extend([first, second]);
    }
    if rng.bool() {
        model.erase(&boxes.swap_remove(0));
    }
    let chunk =
        |bounds: &Bounds| (volume(bounds) > 0).then(|| random_chunk(model, bounds, &shape_of(bounds), depth, rng));
    let chunks = boxes.iter().map(chunk).map(Option::flatten).collect();
    chunked(Grid::Boxes(Boxes::new(&model.shape, boxes).unwrap()), fill(), Source { chunks, ..Source::default() })
}

fn random_slice(shape: &[usize], rng: &mut Rng) -> Vec<Index> {
    let mut indices = Vec::new();
    for &len in shape {
        let (len, step) = (len as i64, rng.choice([1, 1, -1, 2, -2, 3, 5]).unwrap());
        indices.push(match rng.u8(..8) {
            0 if len > 0 => Index::At(rng.i64(-len..len)),
            1 | 2 => Index::Range { start: Some(rng.i64(-len..=len)), stop: None, step },
            3 => Index::Range { start: None, stop: Some(rng.i64(-len..=len)), step },
            4 => Index::from(..).step_by(step),
            _ => Index::from(..),
        });
        if rng.u8(..12) == 0 {
            indices.push(Index::NewAxis);
        }
    }
    indices
}

/// Does the same to both.
fn random_step(lazy: &LazyTensor, model: &Model, rng: &mut Rng) -> (LazyTensor, Model) {
    let (shape, rank) = (&model.shape, model.shape.len());
    let (lazy, model) = match rng.u8(..8) {
        0 => {
            let order = random_order(rank, rng);
            (lazy.permute(&order), Model::from_tensor(model.tensor().permute(&order)))
        }
        1 => (lazy.cast(DType::Float64).and_then(|wide| wide.cast_checked(DType::UInt32)), model.clone()),
        2 if rng.bool() => {
            let reversed: Vec<_> = shape.iter().rev().copied().collect();
            (lazy.reshape(&reversed), Model { shape: reversed, ..model.clone() })
        }
        3 | 4 if rank > 0 && !shape.contains(&0) => {
            let (axes, count) = (random_order(rank, rng).split_off(rng.usize(..rank)), rng.usize(..9));
            let lists: Vec<Vec<i64>> =
                axes.iter().map(|&axis| (0..count).map(|_| rng.i64(0..shape[axis] as i64)).collect()).collect();
            let lowest = axes.iter().copied().min().unwrap();
            let kept: Vec<_> = (0..rank).filter(|axis| *axis == lowest || !axes.contains(axis)).collect();
            let taken_shape: Vec<_> =
                kept.iter().map(|&axis| if axis == lowest { count } else { shape[axis] }).collect();
            let taken = Model::of(&taken_shape, |at| {
                let mut point = vec![0; rank];
                kept.iter().zip(at).for_each(|(&axis, &at)| point[axis] = at);
                axes.iter().zip(&lists).for_each(|(&axis, list)| point[axis] = list[at[lowest]] as usize);
                model.values[model.flat(&point)]
            });
            (lazy.take_points(&axes.iter().copied().zip(lists.iter().map(Vec::as_slice)).collect::<Vec<_>>()), taken)
        }
        5 if rank > 0 && model.values.len() < 500 => {
            let (axis, mut doubled) = (rng.usize(..rank), shape.clone());
            doubled[axis] *= 2;
            let joined = Model::of(&doubled, |at| {
                let point: Vec<_> = at.iter().zip(shape).map(|(at, len)| at % len).collect();
                model.values[model.flat(&point)]
            });
            (LazyTensor::concat_along(axis, &[lazy.clone(), model.tensor().into()]), joined)
        }
        _ => {
            let indices = random_slice(shape, rng);
            (lazy.slice(&indices), Model::from_tensor(model.tensor().slice(&indices)))
        }
    };
    (lazy.unwrap(), model)
}

/// Sizes so small that small tensors take every route.
fn random_sizes(rng: &mut Rng) -> BlockSizes {
    let mut size = || 4 << rng.u8(..9);
    BlockSizes { min: size() / 4, max: size(), spilled: size(), open: size() }
}

fn job() -> Job {
    Workers { threads: 2, progress: None }.job(0)
}

fn streamed(lazy: &LazyTensor, whole: bool, sizes: BlockSizes, rng: &mut Rng) -> Vec<u32> {
    let (job, mut values) = (job(), vec![0u32; lazy.len()]);
    let pass = Pass { whole, verify: true, job: &job };
    let reader = RowMajorReader::new(&lazy.to_chunked_view().unwrap(), pass, sizes).unwrap();
    let step = rng.usize(1..100);
    for (number, piece) in bytemuck::cast_slice_mut::<u32, u8>(&mut values).chunks_mut(step).enumerate() {
        reader.read((number * step) as u64, piece).unwrap();
    }
    reader.finish(&job).unwrap();
    values
}

fn check_rechunking(lazy: &LazyTensor, model: &Model, sizes: BlockSizes, rng: &mut Rng) {
    let lazy = lazy.clone().with_fill_value(Tensor::from_vec(vec![FILL], &[]).unwrap()).unwrap();
    let mut item = ChunkedItem::new(&lazy, &random_chunk_shape(&model.shape, rng)).unwrap();
    (item.pads_edges, item.skips_fill) = (rng.bool(), rng.bool());
    let chunk = |index: u64| {
        let bounds = item.grid().bounds(index);
        let shape = if item.pads_edges { item.grid().chunk_shape().into() } else { shape_of(&bounds) };
        (index, shape.to_vec(), model.cut(&bounds, &shape).values)
    };
    let mut expected: Vec<_> = (0..item.grid().chunk_count()).map(chunk).collect();
    expected.retain(|(.., values)| !item.skips_fill || values.iter().any(|&value| value != FILL));
    let mut written = Vec::new();
    let encode =
        |chunk: &RawChunk<'_>| Ok((chunk.index, chunk.shape.to_vec(), bytemuck::pod_collect_to_vec(chunk.bytes)));
    let write = |_, index, chunk: (u64, Vec<usize>, Vec<u32>)| {
        assert_eq!(index, chunk.0);
        written.push(chunk);
        Ok(())
    };
    stream_chunks_in(&|_| sizes, &[item], &job(), if rng.bool() { 1 } else { 1 << 20 }, encode, write).unwrap();
    assert_eq!(written, expected);
}

#[test]
fn any_view_of_any_grid_reads_as_its_model() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let shape: Vec<usize> = (0..rng.usize(..4)).map(|_| rng.usize(1..10)).collect();
        let mut model = Model::counting(&shape);
        let mut lazy = random_storage(&mut model, 2, rng);
        for _ in 0..rng.usize(..5) {
            (lazy, model) = random_step(&lazy, &model, rng);
        }
        assert_eq!(lazy.shape(), model.shape, "seed {seed}");
        assert_eq!(lazy.load().unwrap().to_vec::<u32>().unwrap(), model.values, "seed {seed}");
        assert_eq!(lazy.preview().unwrap(), model.tensor().to_string(), "seed {seed}");
        assert_eq!(streamed(&lazy, rng.bool(), random_sizes(rng), rng), model.values, "seed {seed}");
        check_rechunking(&lazy, &model, random_sizes(rng), rng);
    }
}

/// A grid without holes, and how often each chunk has been decoded.
fn counted_grid(model: &Model, chunk_shape: &[usize]) -> (LazyTensor, Vec<Arc<AtomicUsize>>) {
    let grid = RegularGrid::new(&model.shape, chunk_shape).unwrap();
    let counts: Vec<_> = (0..grid.chunk_count()).map(|_| Arc::default()).collect();
    let chunk = |(index, count): (u64, &Arc<AtomicUsize>)| {
        Some(encoded(&model.cut(&grid.bounds(index), chunk_shape), Pipeline::default().then(Counted(count.clone()))))
    };
    let chunks = (0..).zip(&counts).map(chunk).collect();
    (chunked(Grid::Regular(grid), Missing::Error, Source { chunks, ..Source::default() }), counts)
}

#[test]
fn every_reader_decodes_just_the_chunks_that_it_needs_once() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let shape: Vec<usize> = (0..rng.usize(1..4)).map(|_| rng.usize(1..14)).collect();
        let (whole, chunk_shape) = (Model::counting(&shape), random_chunk_shape(&shape, rng));
        let (lazy, counts) = counted_grid(&whole, &chunk_shape);
        let indices = random_slice(&shape, rng);
        let sliced = lazy.slice(&indices).unwrap();
        let order = random_order(sliced.rank(), rng);
        let lazy = sliced.permute(&order).unwrap().cast(DType::Int64).unwrap().cast(DType::UInt32).unwrap();
        let model = Model::from_tensor(whole.tensor().slice(&indices).unwrap().permute(&order));

        let grid = RegularGrid::new(&shape, &chunk_shape).unwrap();
        let mut needed = vec![0; counts.len()];
        for value in &model.values {
            needed[grid.index_at(unravel(u64::from(value - 100), &shape)) as usize] = 1;
        }
        let decoded = || counts.iter().map(|count| count.swap(0, Relaxed)).collect::<Vec<_>>();
        lazy.load().unwrap();
        assert_eq!(decoded(), needed, "load, seed {seed}");
        assert_eq!(streamed(&lazy, true, random_sizes(rng), rng), model.values);
        assert_eq!(decoded(), needed, "stream, seed {seed}");
        check_rechunking(&lazy, &model, random_sizes(rng), rng);
        assert_eq!(decoded(), needed, "rechunk, seed {seed}");
    }
}

#[test]
fn large_reads_agree_on_any_number_of_threads() {
    let model = Model::counting(&[600, 1100]);
    let rng = &mut Rng::with_seed(1);
    let column_major = encoded(&model, Pipeline::default().transposed(&[1, 0]).unwrap());
    let from_a_file = column_major.cast(DType::Int64).unwrap().cast(DType::UInt32).unwrap();
    let rows: Vec<i64> = (0..700).map(|_| rng.i64(0..600)).collect();
    let expected: Vec<u32> =
        rows.iter().flat_map(|&row| &model.values[row as usize * 1100..][..1100]).copied().collect();
    for lazy in [counted_grid(&model, &[70, 300]).0, column_major, from_a_file] {
        let (view, job) = (lazy.take(&rows).unwrap().to_chunked_view().unwrap(), job());
        for threads in [1, 2] {
            let mut values = vec![0u32; expected.len()];
            let reader = ChunkedReader::new(&view, Pass { whole: true, verify: true, job: &job }).unwrap();
            reader.load(bytemuck::cast_slice_mut(&mut values), threads).unwrap();
            assert!(values == expected);
        }
    }
}

#[test]
fn a_checksum_over_a_piece_is_checked_when_a_stream_has_read_it_in_parts() {
    let model = Model::counting(&[40, 3]);
    let storage = Region::of_buffer(Buffer::from_vec(model.values.clone())).with_crc32(0);
    let damaged = LazyTensor::dense(&storage, 0, DType::UInt32, Layout::row_major(&model.shape).unwrap()).unwrap();
    let joined = LazyTensor::concat_along(1, &[model.tensor().into(), damaged]).unwrap();
    assert_eq!(joined.load().unwrap_err().kind(), ErrorKind::Checksum);
    joined.slice(&[Index::from(1..)]).unwrap().load().unwrap();

    let (job, sizes) = (job(), BlockSizes { min: 0, max: 48, spilled: 48, open: 48 });
    let pass = Pass { whole: true, verify: true, job: &job };
    let reader = RowMajorReader::new(joined.chunked_view().unwrap(), pass, sizes).unwrap();
    let read = (0..40).try_for_each(|row| reader.read(row * 24, &mut [0; 24]));
    assert_eq!(read.unwrap_err().kind(), ErrorKind::Checksum);
}

#[test]
fn what_is_missing_or_misshapen_is_an_error_that_names_its_place() {
    let piece = |shape: &[usize]| Some(LazyTensor::from(Model::counting(shape).tensor()));
    let source = Source { chunks: vec![piece(&[2]), None, piece(&[3])], ..Source::default() };
    let lazy = chunked(regular(&[6], &[2]), Missing::Error, source);
    let reason =
        |lazy: &LazyTensor, at: i64| lazy.slice(&[Index::At(at)]).unwrap().load().unwrap_err().reason().to_owned();
    assert_eq!(lazy.slice(&[Index::from(..2)]).unwrap().load().unwrap().to_vec::<u32>().unwrap(), [100, 101]);
    assert_eq!(reason(&lazy, 2), "its chunk [2:4]: it is missing");
    assert_eq!(reason(&lazy, 5), "its chunk [4:6]: it is uint32 of shape (3,), but must be uint32 of shape (2,)");

    let boxes =
        |sides: &[[usize; 2]]| Boxes::new(&[6], sides.iter().map(|&[a, b]| Bounds::from_elem(a..b, 1)).collect());
    let source = || Source { chunks: vec![None, piece(&[2])], ..Source::default() };
    let with_gap = || Grid::Boxes(boxes(&[[6, 6], [1, 3]]).unwrap());
    assert_eq!(
        reason(&chunked(with_gap(), Missing::Error, source()), 0),
        "1 of its elements within [0:1] lie in no stored piece"
    );
    let zeros = chunked(with_gap(), Missing::Zeros, source());
    assert_eq!(zeros.load().unwrap().to_vec::<u32>().unwrap(), [0, 100, 101, 0, 0, 0]);
    assert!(zeros.fill_value().is_none() && zeros.chunks().is_none());
    assert!(boxes(&[[0, 3], [4, 6], [2, 4]]).unwrap_err().reason().contains("overlap"));
    assert!(boxes(&[[5, 7]]).unwrap_err().reason().contains("does not lie within"));
}

#[test]
fn a_petabyte_of_fill_is_sliced_but_not_read_whole() {
    let side = 1 << 24;
    for stored in [Some(StoredSize::default()), None] {
        let requested = Arc::default();
        let source = Source { stored, requested: Arc::clone(&requested), ..Source::default() };
        let lazy = chunked(regular(&[side, side], &[512, 512]), fill(), source);
        let corners = lazy.slice(&[Index::from(..).step_by(side as i64 - 1); 2]).unwrap();
        assert_eq!(corners.load().unwrap().to_vec::<u32>().unwrap(), [FILL; 4]);
        assert_eq!(*lock(&requested), [0, (1 << 15) - 1, (1 << 30) - (1 << 15), (1 << 30) - 1]);
        assert!(lazy.preview().unwrap().starts_with("[[7 7 7 ... 7 7 7]"));
        let flat = lazy.reshape(&[side * side]).unwrap();
        assert_eq!(flat.slice(&[Index::At(-1)]).unwrap().load().unwrap().to_vec::<u32>().unwrap(), [FILL]);

        assert_eq!(lazy.load().unwrap_err().kind(), ErrorKind::LimitExceeded);
        if stored.is_some() {
            assert!(lazy.write_to(std::io::sink()).unwrap_err().reason().contains("expanded_bytes"));
            assert_eq!(lazy.stats().unwrap_err().kind(), ErrorKind::LimitExceeded);
        }
    }
}

#[test]
fn stored_chunks_allow_fill_beyond_the_limit() {
    let limits = Limits::new().expanded_bytes(10_000);
    let read = |len: usize, stored: Option<StoredSize>| {
        let source =
            Source { chunks: vec![Some(Model::counting(&[256]).tensor().into())], stored, ..Source::default() };
        let lazy = LazyTensor::chunked(DType::UInt32, regular(&[len], &[256]), fill(), source, &limits).unwrap();
        lazy.load().map(drop).map_err(|error| error.kind())
    };
    for stored in [Some(StoredSize { encoded: 1024, decoded: 1024 }), None] {
        assert_eq!(read(100_000, stored), Ok(()));
        assert_eq!(read(300_000, stored), Err(ErrorKind::LimitExceeded));
    }
}
