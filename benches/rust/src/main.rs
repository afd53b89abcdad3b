//! Times loading into owned memory, beside the ndarray-npy, npyz and safetensors crates and beside the floor.
//!
//! `cargo run --release -p tensorcask-bench -- MODEL.safetensors`

use std::{
    any::Any,
    error::Error,
    fs::File,
    io::BufReader,
    path::Path,
    time::{Duration, Instant},
};

use tensorcask::{DType, LazyTensor, Tensor, Value};

type Outcome<T> = Result<T, Box<dyn Error>>;
/// Loads a file; what it returns is dropped after the clock has stopped.
type Contender = (&'static str, fn(&Path) -> Outcome<Box<dyn Any>>);

const ROUNDS: usize = 9;
const HUGE_PAGE: usize = 2 << 20;

fn ours(path: &Path) -> Outcome<Vec<Tensor>> {
    let tensors = tensorcask::open(path)?.tensors()?;
    Ok(LazyTensor::load_all(tensors.iter().map(|(_, tensor)| tensor))?)
}

/// Positioned reads from every core into huge pages, with no parsing at all.
fn floor(path: &Path) -> Outcome<Box<dyn Any>> {
    use std::io::{Read, Seek, SeekFrom};
    let len = path.metadata()?.len() as usize;
    let mut memory = memmap2::MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
    #[cfg(target_os = "linux")]
    memory.advise(memmap2::Advice::HugePage)?;
    let start = memory.as_ptr().align_offset(HUGE_PAGE);
    let share = len.div_ceil(std::thread::available_parallelism()?.get()).next_multiple_of(HUGE_PAGE);
    std::thread::scope(|scope| {
        let read = |(number, part): (usize, &mut [u8])| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start((number * share) as u64))?;
            file.read_exact(part)
        };
        let parts = memory[start..][..len].chunks_mut(share).enumerate();
        let threads: Vec<_> = parts.map(|part| scope.spawn(move || read(part))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("reading does not panic"))
    })?;
    Ok(Box::new(memory))
}

fn with_ndarray_npy(path: &Path) -> Outcome<ndarray::Array1<f32>> {
    Ok(ndarray_npy::read_npy(path)?)
}

fn with_npyz(path: &Path) -> Outcome<Vec<f32>> {
    Ok(npyz::NpyFile::new(BufReader::with_capacity(1 << 20, File::open(path)?))?.into_vec()?)
}

/// The crate's cheapest way to owned memory: one read of the file, which its tensors then borrow.
fn with_safetensors(path: &Path) -> Outcome<Box<dyn Any>> {
    let bytes = std::fs::read(path)?;
    std::hint::black_box(safetensors::SafeTensors::deserialize(&bytes)?.tensors());
    Ok(Box::new(bytes))
}

/// Contenders take turns, each timed call follows an untimed one, and the median counts.
fn report(workload: &str, path: &Path, peers: &[Contender]) -> Outcome<()> {
    let own: [Contender; 2] = [("tensorcask", |path| Ok(Box::new(ours(path)?))), ("floor", floor)];
    let contenders = [&own, peers].concat();
    let mut times = vec![Vec::<Duration>::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for ((_, load), times) in contenders.iter().zip(&mut times) {
            load(path)?;
            let start = Instant::now();
            let _loaded = load(path)?;
            times.push(start.elapsed());
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    let medians: Vec<f64> = times.iter().map(|times| times[ROUNDS / 2].as_secs_f64() * 1e3).collect();
    let (ours, floor, megabytes) = (medians[0], medians[1], path.metadata()?.len() / 1_000_000);
    for ((peer, _), time) in peers.iter().zip(&medians[2..]) {
        let (speedup, over_floor) = (time / ours, ours / floor);
        println!(
            "| {workload}, {megabytes} MB | {ours:.0} | {peer} {time:.0} | {speedup:.1} | {floor:.0} | {over_floor:.2} |"
        );
    }
    Ok(())
}

fn main() -> Outcome<()> {
    let model = std::env::args_os().nth(1).ok_or("give the path of a .safetensors file")?;
    let model = Path::new(&model);
    let tensors = tensorcask::open(model)?.tensors()?;
    let flat = |(_, tensor): &(String, LazyTensor)| tensor.cast(DType::Float32)?.reshape(&[tensor.len()]);
    let folder = tempfile::tempdir()?;
    let npy = folder.path().join("flat.npy");
    tensorcask::save(
        &npy,
        &Value::from(LazyTensor::concat(&tensors.iter().map(flat).collect::<Result<Vec<_>, _>>()?)?),
    )?;

    let bytes = std::fs::read(model)?;
    let theirs = safetensors::SafeTensors::deserialize(&bytes)?;
    for ((name, _), tensor) in tensors.iter().zip(ours(model)?) {
        assert!(theirs.tensor(name)?.data() == tensor.as_bytes()?, "{name} differs");
    }
    let flat = ours(&npy)?.remove(0);
    assert!(flat == Tensor::from_vec(with_ndarray_npy(&npy)?.to_vec(), flat.shape())?, "ndarray-npy differs");
    assert!(flat == Tensor::from_vec(with_npyz(&npy)?, flat.shape())?, "npyz differs");
    drop((flat, theirs));
    drop(bytes);

    println!("| load into owned memory | ours, ms | peer, ms | peer over ours | floor, ms | ours over floor |");
    println!("|---|---|---|---|---|---|");
    report("safetensors", model, &[("safetensors", with_safetensors)])?;
    let peers: [Contender; 2] = [
        ("ndarray-npy", |path| Ok(Box::new(with_ndarray_npy(path)?))),
        ("npyz", |path| Ok(Box::new(with_npyz(path)?))),
    ];
    report("one float32 .npy", &npy, &peers)
}
