//! What is written comes back.

use tensorcask::{ErrorKind, Tensor, s};

use super::*;
use crate::support::{Counted, random_permutation, random_shape, random_slice};

#[test]
fn every_value_comes_back() {
    let lone = [counting(&[]).into(), counting(&[2, 2]).into(), 7.into(), Value::Null, Value::List(vec![])];
    for (root, codec) in lone
        .into_iter()
        .chain([checkpoint()])
        .flat_map(|root| codecs().into_iter().map(move |codec| (root.clone(), codec)))
    {
        let bytes = options(codec).metadata("about", checkpoint()).metadata(3, 4).to_bytes(&root).unwrap();
        let archive = open(&bytes).unwrap();
        assert_eq!((archive.format(), archive.has_checksums()), (Format::Cask, true));
        assert_eq!(spell(archive.root()).unwrap(), spell(&root).unwrap());
        assert_eq!(spell(archive.metadata().get("about").unwrap()).unwrap(), spell(&checkpoint()).unwrap());
        assert_eq!(archive.metadata().get("3"), Some(&4.into()));
    }
}

#[test]
fn every_dtype_comes_back_with_every_codec() {
    let names = "bool int8 uint16 int32 uint64 float16 bfloat16 float32 float64 float128 complex64 complex256 \
        float8_e4m3 float8_e4m3fn float6_e2m3fn float4_e2m1fn <U3 <U0 |S5 |V0 |V100 <M8[ns] <m8 q4_k q8_0 mxfp4";
    let mut rng = Rng::with_seed(2);
    let tensor = |dtype: DType| random_tensor(&mut rng, dtype, &[2, 256]).into();
    let root = Value::List(names.split_whitespace().map(dtype).chain([record()]).map(tensor).collect());
    for codec in codecs() {
        let archive = open(&options(codec).to_bytes(&root).unwrap()).unwrap();
        assert_eq!(spell(archive.root()).unwrap(), spell(&root).unwrap(), "{codec}");
    }
}

#[test]
fn chunks_need_not_fit_elements() {
    let mut rng = Rng::with_seed(3);
    let shapes = [("q4_k", 256 * 1500), ("|V200001", 3), ("<U3", 30_000)];
    let root = Value::List(shapes.map(|(name, len)| random_tensor(&mut rng, dtype(name), &[len]).into()).into());
    for codec in codecs().into_iter().take(3) {
        let archive = OpenOptions::new().open_source(Counted::new(options(codec).to_bytes(&root).unwrap())).unwrap();
        assert_eq!(spell(archive.root()).unwrap(), spell(&root).unwrap(), "{codec}");
    }
}

#[test]
fn ties_are_stored_once_and_come_back_tied() {
    let weight = counting(&[100, 100]);
    let root = map_of([("in", &weight), ("out", &weight), ("equal", &counting(&[100, 100]))]);
    let bytes = options(Compression::None).to_bytes(&root).unwrap();
    assert!((80_000..80_400).contains(&bytes.len()));
    for archive in [open(&bytes).unwrap(), OpenOptions::new().open_source(Counted::new(bytes.clone())).unwrap()] {
        assert_eq!(archive.get("in"), archive.get("out"));
        assert_ne!(archive.get("in"), archive.get("equal"));
        assert_eq!(options(Compression::None).to_bytes(archive.root()).unwrap(), bytes);
    }
}

#[test]
fn slices_of_views_match_memory() {
    let mut rng = Rng::with_seed(4);
    for round in 0..24 {
        let shape = if round < 6 { vec![70, 41, 130] } else { random_shape(&mut rng, 9) };
        let tensor = counting(&shape).permute(&random_permutation(&mut rng, shape.len())).unwrap();
        let codec = codecs().into_iter().filter(|&codec| codec != Compression::Max).cycle().nth(round).unwrap();
        let bytes = options(codec).to_bytes(&Value::from(&tensor)).unwrap();
        for archive in [open(&bytes).unwrap(), OpenOptions::new().open_source(Counted::new(bytes)).unwrap()] {
            for _ in 0..3 {
                let slice = random_slice(&mut rng, tensor.shape());
                let found = archive.tensor("array").unwrap().slice(&slice).unwrap().load().unwrap();
                let wanted = tensor.slice(&slice).unwrap();
                assert_eq!(found.to_vec::<f32>().unwrap(), wanted.to_vec::<f32>().unwrap(), "{codec} {slice:?}");
            }
        }
    }
}

#[test]
fn pipes_files_and_any_threads_get_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let (path, root) =
        (folder.path().join("a.cask"), map_of([("x", counting(&[800_000]).into()), ("y", checkpoint())]));
    for codec in [Compression::None, codecs()[2.min(codecs().len() - 1)]] {
        let mut piped = Vec::new();
        options(codec).threads(1).write(&mut piped, &root).unwrap();
        options(codec).threads(3).save(&path, &root).unwrap();
        assert!(std::fs::read(&path).unwrap() == piped, "{codec}");
    }
}

#[test]
fn uncompressed_tensors_are_aligned_and_can_be_viewed() {
    let odd = Tensor::from_vec(vec![1u8; 3], &[3]).unwrap();
    let packed = LazyTensor::from(counting(&[999])).with_compression(Compression::Gzip(Some(1)));
    let root = map_of([("odd", Value::from(odd)), ("packed", packed.into()), ("plain", counting(&[100, 400]).into())]);
    let bytes = options(Compression::None).to_bytes(&root).unwrap();
    let start = bytes.as_ptr().addr();
    let archive = OpenOptions::new().open_bytes(bytes).unwrap();
    let view = archive.tensor("plain").unwrap().view().unwrap();
    assert_eq!((view.as_slice::<f32>().unwrap().as_ptr().addr() - start) % 64, 0);
    assert_eq!(view.to_vec::<f32>().unwrap(), counting(&[100, 400]).to_vec::<f32>().unwrap());
    assert_eq!(archive.tensor("packed").unwrap().view().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_tensors_own_compression_wins() {
    let zeros = || LazyTensor::from(Tensor::zeros(DType::Float32, &[10_000]).unwrap());
    let size =
        |own, of_file| options(of_file).to_bytes(&Value::from(zeros().with_compression(own))).map(|bytes| bytes.len());
    assert!(size(Compression::Zlib(None), Compression::None).unwrap() < 400);
    assert!(size(Compression::None, Compression::Deflate(None)).unwrap() > 40_000);
    assert_eq!(size(Compression::Deflate(Some(10)), Compression::None).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn opening_and_slicing_take_few_reads() {
    // 69 MB, which is more than one run.
    let huge = Tensor::zeros(DType::Float32, &[22_500, 768]).unwrap();
    for codec in [Compression::None, Compression::Auto].into_iter().filter(|codec| codecs().contains(codec)) {
        let source = Counted::new(options(codec).to_bytes(&map_of([("huge", &huge)])).unwrap());
        let tensor = OpenOptions::new().open_source(source.clone()).unwrap().tensor("huge").unwrap();
        assert_eq!(source.take_reads(), 2);
        assert!(source.take_count() <= 33 << 10);
        tensor.slice(s![12_345..12_445]).unwrap().load().unwrap();
        assert_eq!(source.take_reads(), 2, "{codec}");
        assert!(source.take_count() < 450_000);
        let across_runs = tensor.slice(s![21_800..21_900]).unwrap().load().unwrap();
        assert!(across_runs.as_slice::<f32>().unwrap().iter().all(|&value| value == 0.0));
    }
}

#[test]
fn a_short_slice_is_one_read_wherever_its_memory_lies() {
    const HUGE_PAGE: usize = 2 << 20;
    let bytes = Tensor::zeros(DType::UInt8, &[1 << 20]).unwrap();
    let source = Counted::new(options(Compression::None).to_bytes(&map_of([("x", &bytes)])).unwrap());
    let tensor = OpenOptions::new().open_source(source.clone()).unwrap().tensor("x").unwrap();
    let (part, mut memory) = (tensor.slice(s![1000..501_000]).unwrap(), vec![0u8; 3 * HUGE_PAGE]);
    part.load().unwrap();
    source.take_reads();
    let boundary = 2 * HUGE_PAGE - memory.as_ptr().addr() % HUGE_PAGE;
    part.read_into(&mut memory[boundary - 250_000..][..500_000]).unwrap();
    assert_eq!(source.take_reads(), 1);
}
