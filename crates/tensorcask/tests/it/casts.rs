//! A conversion's checked casts, on any view of a storage.

use fastrand::Rng;
use tensorcask::{Archive, Conversion, DType, ErrorKind, Format, OpenOptions, Result, Tensor, Value, WriteOptions, s};

use crate::support::{dtype, map_of, random_permutation, random_shape, random_slice};

/// A file with a tensor `x`, which lies in it with its axes in the given order.
fn stored(tensor: &Tensor, is_fortran: bool, threads: usize) -> Archive {
    let reversed: Vec<usize> = (0..tensor.rank()).rev().collect();
    let data = if is_fortran { tensor.permute(&reversed).unwrap() } else { tensor.clone() };
    let mut file = WriteOptions::new().format(Format::Npy).to_bytes(&data).unwrap();
    if is_fortran {
        let start = file.len() - data.byte_len() as usize;
        let shape: String = tensor.shape().iter().map(|len| format!("{len},")).collect();
        let header = format!("{{'descr':'<f4','fortran_order':True,'shape':({shape})}}");
        file[10..start].copy_from_slice(format!("{header:0$}\n", start - 11).as_bytes());
    }
    OpenOptions::new().threads(threads).open_reader(&file[..]).unwrap()
}

fn converted(conversion: &Conversion, input: Archive) -> Result<Tensor> {
    conversion.apply(&[input])?.only_tensor()?.1.load()
}

#[test]
fn only_the_elements_of_the_view_are_judged() {
    let mut rng = Rng::with_seed(5);
    let mut refusals = 0;
    for _ in 0..400 {
        let shape = random_shape(&mut rng, 7);
        let tiny_share = rng.f32();
        let value = |_| match rng.f32() {
            chance if chance < 0.01 => 1e6,
            chance if chance < 0.1 => 0.0,
            chance if chance < tiny_share => 1e-12,
            chance => chance,
        };
        let tensor = Tensor::from_vec((0..shape.iter().product()).map(value).collect::<Vec<f32>>(), &shape).unwrap();
        let slice = random_slice(&mut rng, &shape);
        let view = tensor.slice(&slice).unwrap();
        let values = view.to_vec::<f32>().unwrap();
        let count = |wanted: f32| values.iter().filter(|&&value| value == wanted).count();
        let is_lossy = count(1e6) > 0 || 2 * count(1e-12) > values.len() - count(0.0);

        let conversion = Conversion::new().slice(&slice).dtype(DType::Float16);
        let (input, expected) = (stored(&tensor, rng.bool(), 1), view.cast(DType::Float16).unwrap());
        assert_eq!(converted(&conversion.clone().lossy(true), input.clone()).unwrap(), expected);
        match converted(&conversion, input) {
            Ok(cast) => assert!(!is_lossy && cast == expected, "{shape:?} {slice:?}"),
            Err(error) => assert!(is_lossy && error.kind() == ErrorKind::Lossy, "{shape:?} {slice:?}: {error}"),
        }
        refusals += usize::from(is_lossy);
    }
    assert!((100..300).contains(&refusals), "{refusals}");
}

#[test]
fn one_value_decides_about_underflow_on_any_number_of_threads() {
    const LEN: usize = 1 << 20;
    for (flushed, is_fortran, threads) in [(LEN / 2, false, 4), (LEN / 2 + 1, false, 4), (LEN / 2 + 1, true, 1)] {
        let mut values = vec![1f32; LEN];
        values[..flushed].fill(1e-12);
        let input = stored(&Tensor::from_vec(values, &[LEN / 4, 4]).unwrap(), is_fortran, threads);
        let options = WriteOptions::new().format(Format::Npy).threads(threads);
        let conversion = Conversion::new().dtype(DType::Float16);
        let written = conversion.write(std::slice::from_ref(&input), std::io::sink(), &options).map(drop);
        for result in [written, converted(&conversion, input).map(drop)] {
            match result {
                Ok(()) => assert_eq!(flushed, LEN / 2),
                Err(error) => assert!(error.reason().starts_with("524289 of its 1048576 non-zero"), "{error}"),
            }
        }
    }
}

#[test]
fn a_part_of_a_converted_tensor_gets_the_verdict_of_the_whole() {
    let first_row = |values: Vec<f32>| {
        let input = stored(&Tensor::from_vec(values, &[3, 1]).unwrap(), false, 1);
        Conversion::new().dtype(DType::Float16).apply(&[input])?.only_tensor()?.1.slice(s![0])?.load()
    };
    assert!(first_row(vec![1e-12, 1.0, 1.0]).is_ok());
    assert_eq!(first_row(vec![1e-12, 1e-12, 1.0]).unwrap_err().kind(), ErrorKind::Lossy);
}

#[test]
fn each_code_meets_the_scale_of_its_block() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..40 {
        let axes = [(); 3].map(|()| rng.choice([(1, 1), (3, 1), (5, 5), (8, 2), (40, 16), (130, 128)]).unwrap());
        let (shape, grid) = (axes.map(|axis| axis.0), axes.map(|(len, block): (usize, usize)| len.div_ceil(block)));
        let count = shape.iter().product();
        if count > 100_000 {
            continue;
        }
        let codes: Vec<f32> = (0..count).map(|_| f32::from(rng.i8(-8..8))).collect();
        let scales: Vec<f32> = (0..grid.iter().product()).map(|_| rng.f32()).collect();
        let product = |(at, code): (usize, &f32)| {
            let [i, j, k] = [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]];
            code * scales[(i / axes[0].1 * grid[1] + j / axes[1].1) * grid[2] + k / axes[2].1]
        };
        let expected = Tensor::from_vec(codes.iter().enumerate().map(product).collect(), &shape).unwrap();

        let order = random_permutation(&mut rng, 3);
        let codes = Tensor::from_vec(codes, &shape).unwrap().cast(dtype("float8_e4m3fn")).unwrap();
        let parts = [("w", codes), ("w_scale_inv", Tensor::from_vec(scales, &grid).unwrap())];
        let root: Value = map_of(parts.map(|(name, tensor)| (name, tensor.permute(&order).unwrap())));
        let file = WriteOptions::new().format(Format::Cask).to_bytes(&root).unwrap();
        let expected = expected.permute(&order).unwrap();
        let slice = random_slice(&mut rng, expected.shape());
        let conversion = Conversion::new().slice(&slice).dtype(DType::Float32);
        let plain = converted(&conversion, OpenOptions::new().open_bytes(file).unwrap()).unwrap();
        assert_eq!(plain, expected.slice(&slice).unwrap(), "{axes:?} {order:?} {slice:?}");
    }
}
