//! Shards: writing, streaming, random access, shuffling, splitting and damage.

use std::{
    collections::HashSet,
    fs,
    io::Cursor,
    sync::{Arc, Mutex},
};

use fastrand::Rng;
use tempfile::TempDir;
use tensorcask::{
    DType, Error, ErrorKind, Format, LazyTensor, OpenOptions, Result, Tensor, Value, WriteOptions,
    dataset::{Batch, Dataset, Sample, ShardWriter, Shards, Share},
    s,
};

use crate::support::{counting, dtype, map_of, random_shape, random_tensor};

fn at(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).display().to_string()
}

fn numbered(n: u64) -> Sample {
    Sample::new(n.to_string()).with("x.npy", Tensor::from_vec(vec![n as i32; 3], &[3]).unwrap()).with("cls", n)
}

fn write(name: &str, samples: impl IntoIterator<Item = Sample>) -> Vec<u8> {
    let mut writer = ShardWriter::new(name).unwrap();
    samples.into_iter().for_each(|sample| writer.write(&sample).unwrap());
    writer.finish().unwrap();
    fs::read(name).unwrap()
}

/// Shards of these sizes, with samples numbered through.
fn uneven(folder: &TempDir, sizes: &[u64], endings: &[&str]) -> Shards {
    let mut start = 0;
    let shard = |(number, size): (usize, &u64)| {
        let name = at(folder, &format!("{number}.{}", endings[number % endings.len()]));
        write(&name, (start..start + size).map(numbered));
        start += size;
        name
    };
    Shards::new(sizes.iter().enumerate().map(shard)).unwrap()
}

fn number_of(sample: Result<Sample>) -> u64 {
    let sample = sample.unwrap();
    let number: u64 = sample.key().parse().unwrap();
    assert_eq!(sample.tensor("x.npy").unwrap().as_slice::<i32>().unwrap(), [number as i32; 3]);
    assert_eq!(sample.get("cls"), Some(&number.into()));
    number
}

fn numbers(samples: impl Iterator<Item = Result<Sample>>) -> Vec<u64> {
    samples.map(number_of).collect()
}

fn first_error(shards: &Shards) -> Error {
    shards.samples().find_map(Result::err).expect("an error")
}

fn of_bytes(bytes: &[u8]) -> Shards {
    Shards::from_reader(Cursor::new(bytes.to_vec()))
}

#[test]
fn arrays_and_names_of_all_kinds_come_back() {
    let (folder, mut rng) = (TempDir::new().unwrap(), Rng::with_seed(1));
    let mut sample = |n: usize| {
        let key = format!("{}{}é{n}", "v1.0/".repeat(rng.usize(..60)), "k".repeat(rng.usize(..130)));
        let shape = if n.is_multiple_of(20) { vec![rng.usize(..40_000)] } else { random_shape(&mut rng, 4) };
        let kind = dtype(rng.choice(["f4", "f2", "int8", "bool", "c16", "<U3"]).unwrap());
        let tensor = random_tensor(&mut rng, kind, &shape);
        (key, tensor.permute(&(0..shape.len()).rev().collect::<Vec<_>>()).unwrap())
    };
    let expected: Vec<_> = (0..100).map(&mut sample).collect();
    for ending in [
        "tar",
        "tar.gz",
        #[cfg(feature = "zstd")]
        "tar.zst",
    ] {
        let name = at(&folder, &format!("a.{ending}"));
        let bytes = write(&name, expected.iter().map(|(key, tensor)| Sample::new(key).with("A.npy", tensor)));
        let archive = tensorcask::open(&name).unwrap();
        assert_eq!(archive.format(), Format::Tar);
        for shards in [Shards::new([&name]).unwrap(), of_bytes(&bytes)] {
            let found: Vec<_> = shards
                .samples()
                .map(|s| s.map(|s| (s.key().to_owned(), s.tensor("a.npy").unwrap())).unwrap())
                .collect();
            assert!(found == expected);
        }
        for (key, tensor) in &expected {
            assert!(archive.tensor(&format!("{key}/a.npy")).unwrap().load().unwrap() == *tensor);
        }
    }
    let dataset = Dataset::new(Shards::new([at(&folder, "a.tar")]).unwrap()).unwrap();
    for (at, (_, tensor)) in expected.iter().enumerate().rev() {
        assert!(dataset.get(at as u64).unwrap().tensor("a.npy").unwrap() == *tensor);
    }
}

#[test]
fn fields_are_decoded_by_extension() {
    let (folder, x) = (TempDir::new().unwrap(), counting(&[2, 3]));
    let sample = Sample::new("a")
        .with("npz", map_of([("w", &x)]))
        .with("safetensors.gz", map_of([("w", &x)]))
        .with("ten", &x)
        .with("npy.gz", &x)
        .with("txt.gz", "héllo")
        .with("json", r#"{"a": [NaN, -Infinity], "b": "NaN \" NaN"}"#)
        .with("word.json", "no json")
        .with("id", " -7\n")
        .with("jpg", Value::Bytes(vec![1, 2]))
        .with("pkl", Value::Bytes(b"cos\nsystem\n".into()));
    let bytes = write(&at(&folder, "a.tar"), [sample]);
    let reverse_jpg =
        |field: &str, bytes: &[u8]| Ok((field == "jpg").then(|| Value::Bytes(bytes.iter().rev().copied().collect())));
    let sample = of_bytes(&bytes).decoder(reverse_jpg).samples().next().unwrap().unwrap();
    let archive = OpenOptions::new().open_bytes(bytes.clone()).unwrap();
    for path in ["npz/w", "safetensors.gz/w", "ten/0", "npy.gz"] {
        assert_eq!(sample.tensor(path).unwrap(), x);
        assert_eq!(archive.tensor(&format!("a/{path}")).unwrap().load().unwrap(), x);
    }
    let plain: [(_, Value); 5] = [
        ("txt.gz", "héllo".into()),
        ("json/a/1", f64::NEG_INFINITY.into()),
        ("json/b", "NaN \" NaN".into()),
        ("word.json", "no json".into()),
        ("id", (-7).into()),
    ];
    for (path, value) in plain {
        assert_eq!((sample.get(path), archive.get(&format!("a/{path}"))), (Some(&value), Some(&value)));
    }
    assert_eq!(sample.get("jpg"), Some(&Value::Bytes(vec![2, 1])));
    assert_eq!(sample.get("pkl"), Some(&Value::Bytes(b"cos\nsystem\n".into())));
    assert_eq!(archive.warnings().len(), 1);
    let copy = write(&at(&folder, "b.tar"), of_bytes(&bytes).decode(false).samples().map(Result::unwrap));
    assert!(copy == bytes);
}

#[test]
fn a_tree_of_samples_converts_to_tar_and_other_trees_do_not() {
    let folder = TempDir::new().unwrap();
    write(&at(&folder, "a.tar"), (0..3).map(numbered));
    let archive = tensorcask::open(at(&folder, "a.tar")).unwrap();
    for name in ["b.tar", "b.tar.gz"] {
        tensorcask::save(at(&folder, name), archive.root()).unwrap();
        assert_eq!(numbers(Shards::new([at(&folder, name)]).unwrap().samples()), [0, 1, 2]);
    }
    let refusal = WriteOptions::new().format(Format::Tar).to_bytes(&map_of([("w", counting(&[2]))])).unwrap_err();
    assert!(refusal.reason().contains("tensorcask shard"));
}

#[test]
fn shards_keep_their_limits_and_appear_only_whole() {
    let folder = TempDir::new().unwrap();
    let mut writer = ShardWriter::new(at(&folder, "a%d.tar")).unwrap().max_shard_size(3 * 2048 + 1024).first_shard(1);
    (0..7).for_each(|n| writer.write(&numbered(n)).unwrap());
    assert_eq!(fs::metadata(at(&folder, "a2.tar")).unwrap().len(), 3 * 2048 + 1024);
    assert!(!fs::exists(at(&folder, "a3.tar")).unwrap());
    drop(writer);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

    let mut writer = ShardWriter::new(at(&folder, "b%02d.tar")).unwrap().max_samples(4).index(at(&folder, "b.json"));
    (0..9).for_each(|n| writer.write(&numbered(n)).unwrap());
    let bad_keys = ["8", "clip.01", "", "a/", "/a", "../a", "__meta__/a"].map(|key| Sample::new(key).with("cls", 1));
    let bad_fields = [("a/b", 1.into()), ("jpg", 1.into()), ("cls", 1.5.into()), ("json", Value::from(counting(&[1])))];
    let bad_fields = bad_fields.map(|(field, value)| Sample::new("k").with(field, value));
    let others = [Sample::new("k"), Sample::new("k").with("cls", 1).with("CLS", 2)];
    for bad in bad_keys.iter().chain(&bad_fields).chain(&others) {
        assert!(writer.write(bad).is_err(), "{bad:?}");
    }
    assert_eq!(writer.finish().unwrap().iter().map(|shard| shard.1).collect::<Vec<_>>(), [4, 4, 1]);
    for pattern in ["b{00..02}.tar", "b.json"] {
        let shards = Shards::new([at(&folder, pattern)]).unwrap();
        assert_eq!((numbers(shards.samples()), shards.counts().unwrap()), ((0..9).collect(), vec![4, 4, 1]));
        assert_eq!(number_of(Dataset::new(shards).unwrap().get(5)), 5);
    }
    assert_eq!(tensorcask::open(at(&folder, "b.json")).unwrap().tensors().unwrap().len(), 9);
}

#[test]
fn rows_become_samples() {
    let (folder, x) = (TempDir::new().unwrap(), counting(&[3, 5]).permute(&[1, 0]).unwrap());
    let labels = Tensor::from_vec(vec![4u8, 3, 2, 1, 0], &[5]).unwrap();
    let mut writer = ShardWriter::new(at(&folder, "a.tar")).unwrap();
    let arrays = |other: Tensor| [("in/X".to_owned(), LazyTensor::from(&x)), ("cls".to_owned(), other.into())];
    assert!(writer.write_rows(&arrays(counting(&[4]))).unwrap_err().reason().contains("4 rows"));
    writer.write_rows(&arrays(labels.clone())).unwrap();
    writer.finish().unwrap();
    let batch = Shards::new([at(&folder, "a.tar")]).unwrap().samples().next_batch(9).unwrap().unwrap();
    assert_eq!(batch.keys()[4], "000000004");
    assert_eq!(
        (batch.tensor("in.x.npy").unwrap(), batch.tensor("cls").unwrap()),
        (x, labels.cast(DType::Int64).unwrap())
    );
}

#[test]
fn batches_stack_within_fields_and_refuse_what_differs() {
    let all = counting(&[2, 3]);
    let sample = |n: i64| {
        let inner = map_of([("w", Value::from(all.slice(s![n]).unwrap())), ("step", n.into())]);
        Sample::new(n.to_string()).with("pth", inner).with("json", n).with("txt", "t")
    };
    let batch = Batch::stack(vec![sample(0), sample(1)]).unwrap();
    assert_eq!(batch.tensor("pth/w").unwrap(), all);
    assert_eq!(batch.tensor("pth/step").unwrap().as_slice::<i64>().unwrap(), [0, 1]);
    assert_eq!(batch.get("json"), Some(&Value::List(vec![0.into(), 1.into()])));
    for odd in [numbered(1).with("x.npy", counting(&[4])), numbered(1).with("txt", ""), numbered(1).with("x.npy", 1)] {
        assert_eq!(Batch::stack(vec![numbered(0), odd]).unwrap_err().kind(), ErrorKind::TypeMismatch);
    }
}

#[test]
fn shuffling_follows_seed_and_epoch() {
    let folder = TempDir::new().unwrap();
    let shards = uneven(&folder, &[4, 0, 3, 5], &["tar"]).shuffle(4);
    let order = |seed, epoch| numbers(shards.clone().seed(seed).epoch(epoch).samples());
    // Saved positions depend on this order, so it must never change.
    assert_eq!(order(0, 0), [0, 3, 2, 5, 1, 6, 7, 8, 9, 4, 11, 10]);
    let mut orders = [order(0, 0), order(0, 1), order(1, 0)];
    assert_eq!(HashSet::<_>::from_iter(&orders).len(), 3);
    orders.iter_mut().for_each(|order| order.sort());
    assert!(orders.iter().all(|order| order.iter().copied().eq(0..12)));
}

#[test]
fn shares_are_even_distinct_and_resume_anywhere() {
    let (folder, mut rng) = (TempDir::new().unwrap(), Rng::with_seed(2));
    let shards = uneven(&folder, &[23, 0, 1, 9, 14], &["tar", "tar", "tar.gz"]);
    let counts = shards.counts().unwrap();
    let mut never_seen: HashSet<u64> = (0..47).collect();
    for epoch in 0..40 {
        let shards = shards.clone().shuffle(rng.choice([0, 1, 5, 100]).unwrap()).epoch(epoch);
        let (ranks, workers, size, mut seen) = (rng.u64(2..4), rng.u64(1..5), rng.u64(1..6), HashSet::new());
        for rank in 0..ranks {
            let mut batches = Vec::new();
            for worker in 0..workers {
                let share = Share::new().rank(rank, ranks).worker(worker, workers).batch_size(size);
                let (all, done) = (numbers(shards.share(&counts, share).unwrap()), rng.u64(..8));
                let rest = numbers(shards.share(&counts, share.resume(done)).unwrap());
                assert_eq!(rest, all[all.len().min((done * size) as usize)..]);
                assert!(all.iter().all(|&number| seen.insert(number)) && (all.len() as u64).is_multiple_of(size));
                batches.push(all.len() as u64 / size);
            }
            assert_eq!(batches.iter().sum::<u64>(), 47 / ranks / size);
            assert!(batches.is_sorted_by(|a, b| a >= b) && batches[0] - batches[batches.len() - 1] <= 1);
        }
        never_seen.retain(|number| !seen.contains(number));
    }
    assert!(never_seen.is_empty());
    for stale in [[22, 0, 1, 9, 14], [24, 0, 1, 9, 14]] {
        assert!(shards.share(&stale, Share::new()).unwrap().find_map(Result::err).unwrap().reason().contains("stale"));
    }
    assert!(shards.share(&counts, Share::new().rank(0, 48)).is_err());
}

#[test]
fn no_cut_and_no_bad_header_goes_unnoticed() {
    let folder = TempDir::new().unwrap();
    let bytes = write(&at(&folder, "a.tar"), (0..3).map(numbered));
    let refusals = |bytes: &[u8]| {
        let (whole, damage): (Vec<_>, Vec<_>) = of_bytes(bytes).samples().partition(Result::is_ok);
        assert!(numbers(whole.into_iter()).len() < 3);
        let of_tree = OpenOptions::new().format(Format::Tar).open_bytes(bytes.to_vec()).unwrap_err();
        [damage[0].as_ref().unwrap_err().kind(), of_tree.kind()]
    };
    for len in (0..3 * 2048 + 512).step_by(64) {
        assert_eq!(refusals(&bytes[..len]), [ErrorKind::Truncated; 2], "{len}");
    }
    for header in (0..3 * 2048).step_by(1024) {
        let (mut flipped, mut zeroed) = (bytes.clone(), bytes.clone());
        flipped[header + 130] ^= 1;
        zeroed[header..][..512].fill(0);
        assert_eq!(refusals(&flipped), [ErrorKind::Checksum; 2]);
        refusals(&zeroed);
    }
    for zeros in [3, 8, 100] {
        let hole = [&bytes[..2048], &vec![0; zeros * 512], &bytes[4096..]].concat();
        assert_eq!(refusals(&hole), [ErrorKind::Corrupt; 2]);
        assert_eq!(refusals(&[&bytes[..2048], &vec![0; (2 * zeros + 1) * 512]].concat()), [ErrorKind::Truncated; 2]);
    }
    let unfinished = [&bytes[..2048], &vec![0; 2 << 20]].concat();
    assert_eq!(refusals(&unfinished), [ErrorKind::Truncated; 2]);
    assert_eq!(numbers(of_bytes(&bytes.repeat(2)).samples()), [0, 1, 2, 0, 1, 2]);

    let mut gzip = write(&at(&folder, "a.tgz"), (0..3).map(numbered));
    assert_eq!(first_error(&of_bytes(&gzip[..gzip.len() - 1])).kind(), ErrorKind::Truncated);
    *gzip.iter_mut().nth_back(5).unwrap() ^= 1;
    assert_eq!(first_error(&of_bytes(&gzip)).kind(), ErrorKind::Checksum);
}

#[test]
fn damage_is_named_or_skipped_and_counted() {
    let folder = TempDir::new().unwrap();
    write(&at(&folder, "0.tar"), [numbered(0), numbered(1).with("cls", "cat"), numbered(2)]);
    let cut = write(&at(&folder, "1.tar"), (3..6).map(numbered));
    fs::write(at(&folder, "1.tar"), &cut[..2048 + 1600]).unwrap();
    write(&at(&folder, "3.tar"), (6..8).map(numbered));
    let shards = Shards::new([at(&folder, "{0..3}.tar")]).unwrap();
    let errors: Vec<_> = shards.samples().filter_map(Result::err).collect();
    let place = |error: &Error| (error.file().unwrap().to_owned(), error.tensor().map(String::from));
    let expected = [("0.tar", Some("1.cls")), ("1.tar", Some("4.x.npy")), ("2.tar", None)];
    assert!(errors.iter().map(place).eq(expected.map(|(file, member)| (at(&folder, file), member.map(String::from)))));
    assert!(shards.counts().is_err());

    let reports = Arc::new(Mutex::new(0));
    let counter = reports.clone();
    let shards = shards.skip_damaged(move |_| *counter.lock().unwrap() += 1);
    let mut samples = shards.samples();
    assert_eq!((numbers(&mut samples), samples.skipped(), *reports.lock().unwrap()), (vec![0, 2, 3, 6, 7], 3, 3));
    assert_eq!(shards.counts().unwrap(), [3, 1, 0, 2]);
    let mut share = shards.share(&[3, 1, 0, 2], Share::new().batch_size(2)).unwrap();
    let sizes = std::iter::from_fn(|| share.next_batch(2).unwrap()).map(|batch| batch.keys().len());
    assert_eq!(sizes.collect::<Vec<_>>(), [1, 2, 2]);
    assert_eq!(number_of(Dataset::new(shards).unwrap().get(3)), 3);
}

#[test]
fn an_index_is_held_to_its_word_and_its_folder() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(at(&folder, "sub")).unwrap();
    write(&at(&folder, "sub/a.tar"), (0..2).map(numbered));
    let index = |name: &str, body: &str| {
        fs::write(at(&folder, name), format!(r#"{{"wids_version": 1, {body}}}"#)).unwrap();
        Shards::new([at(&folder, name)])
    };
    let listing = |entry: &str| index("sub/i.json", &format!(r#""shardlist": [{{{entry}}}]"#)).unwrap();
    for (entry, cause) in [
        (r#""url": "a.tar", "nsamples": 3"#, "has 2"),
        (r#""url": "a.tar", "nsamples": 2, "filesize": 99999"#, "truncated"),
        (r#""url": "a.tar", "nsamples": 2, "md5sum": "00""#, "MD5"),
        (r#""url": "../sub/a.tar", "nsamples": 2"#, "outside"),
    ] {
        assert!(first_error(&listing(entry)).reason().contains(cause), "{entry}");
    }
    assert_eq!(listing(r#""url": "a.tar", "nsamples": 2"#).names().len(), 1);
    let nested = r#""datasets": [{"source_url": "sub/i.json"}, {"base": "sub", "shardlist": [{"url": "a.tar", "nsamples": 2}]}]"#;
    assert_eq!(numbers(index("top", nested).unwrap().samples()), [0, 1, 0, 1]);
    assert_eq!(index("loop.json", r#""source_url": "loop.json""#).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(Shards::new(["pipe:cat a.tar"]).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn random_access_refuses_compressed_shards_and_numbers_past_the_end() {
    let folder = TempDir::new().unwrap();
    let dataset = Dataset::new(uneven(&folder, &[2, 2], &["tar", "tar.gz"])).unwrap();
    assert_eq!((dataset.len(), number_of(dataset.get(1))), (4, 1));
    assert_eq!([2, 4].map(|at| dataset.get(at).unwrap_err().kind()), [ErrorKind::Unsupported, ErrorKind::OutOfBounds]);
}
