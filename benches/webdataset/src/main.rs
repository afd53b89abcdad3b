//! `cargo run --release --manifest-path benches/webdataset/Cargo.toml`
//!
//! Both libraries read on one thread from a warm page cache, take turns, and must give the same digest.
//! The exit status is 1 if the peer is faster anywhere, or if memory grows.

use std::{error::Error, process::ExitCode, time::Instant};

use tensorcask::{
    Tensor,
    dataset::{Sample, ShardWriter, Shards},
};
use webdataset::{Decoder, WebDataset};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const REPEATS: usize = 7;
const MILLION: usize = 1_000_000;
const MAX_GROWTH_KIB: u64 = 1024;

fn sample(number: usize, floats: usize) -> Result<Sample> {
    let x = Tensor::from_vec((0..floats).map(|at| (at * number % 251) as f32).collect(), &[floats])?;
    Ok(Sample::new(format!("{number:07}")).with("npy", x).with("cls", number % 1000))
}

/// Depends on a sample's key, label, length and last element.
fn digest(key: &str, label: i64, data: &[u8]) -> u64 {
    let bytes = key.bytes().chain(data[data.len() - 4..].iter().copied());
    bytes.fold(label as u64 + data.len() as u64, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
}

fn ours(path: &str, shuffle: usize) -> Result<u64> {
    Shards::new([path])?.shuffle(shuffle).samples().try_fold(0u64, |sum, sample| {
        let sample = sample?;
        let label = sample.get("cls").and_then(|label| label.as_number()?.as_int()).ok_or("no label")?;
        Ok(sum.wrapping_add(digest(sample.key(), label, sample.tensor("npy")?.as_bytes()?)))
    })
}

fn theirs(path: &str, shuffle: usize) -> Result<u64> {
    let dataset = WebDataset::open(path)?;
    let dataset = if shuffle > 0 { dataset.shuffle(shuffle) } else { dataset };
    dataset.decode(Decoder::default()).iter().try_fold(0u64, |sum, sample| {
        let sample = sample?;
        let label = sample.get("cls").and_then(|label| label.as_i64()).ok_or("no label")?;
        let x = sample.get("npy").and_then(|x| x.as_tensor()).ok_or("no array")?;
        Ok(sum.wrapping_add(digest(sample.key().ok_or("no key")?, label, x.data())))
    })
}

/// The median milliseconds of each library.
fn race(path: &str, shuffle: usize) -> Result<[f64; 2]> {
    let expected = theirs(path, shuffle)?;
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..REPEATS {
        for (read, times) in [ours, theirs].iter().zip(&mut times) {
            let start = Instant::now();
            assert_eq!(read(path, shuffle)?, expected, "the libraries disagree");
            times.push(start.elapsed().as_secs_f64() * 1000.0);
        }
    }
    Ok(times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[REPEATS / 2]
    }))
}

/// Only Linux tells.
fn peak_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()
}

/// Says how the peak of resident memory grew after a tenth of the work, and whether it stayed flat.
fn report_growth(what: &str, early: Option<u64>) -> bool {
    let Some((early, late)) = early.zip(peak_kib()) else { return true };
    println!("{what}: peak memory {early} KiB after 100,000 samples, {late} KiB after 1,000,000");
    late <= early + MAX_GROWTH_KIB
}

fn memory_stays_flat(path: &str) -> Result<bool> {
    let (mut writer, mut early) = (ShardWriter::new(path)?, None);
    for number in 0..MILLION {
        writer.write(&sample(number, 4)?)?;
        early = if number == MILLION / 10 { peak_kib() } else { early };
    }
    writer.finish()?;
    let writing = report_growth("writing one shard", early);
    let mut count = 0;
    for sample in Shards::new([path])?.shuffle(1000).samples() {
        sample?;
        count += 1;
        early = if count == MILLION / 10 { peak_kib() } else { early };
    }
    assert_eq!(count, MILLION);
    Ok(report_growth("reading it shuffled", early) && writing)
}

fn main() -> Result<ExitCode> {
    let folder = tempfile::tempdir()?;
    let at = |name: &str| folder.path().join(name).display().to_string();
    let mut is_good = memory_stays_flat(&at("million.tar.gz"))?;
    println!("\n| workload | tensorcask, ms | webdataset crate, ms | ratio |\n|---|--:|--:|--:|");
    for (title, name, count, floats, shuffle) in [
        ("20,000 samples of a 3 KB .npy and a .cls", "small.tar", 20_000, 768, 0),
        ("the same, shuffled in a buffer of 1,000", "small.tar", 20_000, 768, 1000),
        ("the same, in order from a .tar.gz", "small.tar.gz", 20_000, 768, 0),
        ("300 samples of a 600 KB .npy and a .cls", "large.tar", 300, 150_528, 0),
    ] {
        let mut writer = ShardWriter::new(at(name))?;
        for number in 0..count {
            writer.write(&sample(number, floats)?)?;
        }
        writer.finish()?;
        let [ours, theirs] = race(&at(name), shuffle)?;
        println!("| {title} | {ours:.1} | {theirs:.1} | {:.2} |", theirs / ours);
        is_good &= ours < theirs;
    }
    Ok(if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
