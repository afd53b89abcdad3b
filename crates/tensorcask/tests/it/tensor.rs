//! Tensors in memory.

use fastrand::Rng;
use tensorcask::{DType, ErrorKind, Field, Index, Record, Tensor, s};

use crate::support::*;

/// The positions that Python's `range(len)[start:stop:step]` gives, by walking.
fn walk(start: Option<i64>, stop: Option<i64>, step: i64, len: i64) -> Vec<usize> {
    let wrap = |end: i64| if end < 0 { end + len } else { end };
    let inside = |at: &i64| match step > 0 {
        true => *at >= start.map_or(0, wrap) && *at < stop.map_or(len, wrap),
        false => *at <= start.map_or(len, wrap) && *at > stop.map_or(-1, wrap),
    };
    let order: Vec<i64> = if step > 0 { (0..len).collect() } else { (0..len).rev().collect() };
    order.into_iter().filter(inside).step_by(step.unsigned_abs() as usize).map(|at| at as usize).collect()
}

#[test]
fn slices_take_what_a_walk_takes() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let shape = random_shape(&mut rng, 6);
        let slice = random_slice(&mut rng, &shape);
        let mut expected = vec![0];
        for (axis, &len) in shape.iter().enumerate() {
            let taken = match slice.get(axis) {
                Some(&Index::At(at)) => vec![at.rem_euclid(len as i64) as usize],
                Some(&Index::Range { start, stop, step }) => walk(start, stop, step, len as i64),
                _ => (0..len).collect(),
            };
            expected = expected.iter().flat_map(|outer| taken.iter().map(move |at| outer * len + at)).collect();
        }
        let sliced = counting(&shape).slice(&slice).unwrap();
        let expected: Vec<f32> = expected.into_iter().map(|at| at as f32).collect();
        assert_eq!(sliced.to_vec::<f32>().unwrap(), expected, "{shape:?} {slice:?}");
        let one_by_one: Vec<f32> = (0..sliced.len()).map(|at| sliced.get_flat(at).unwrap()).collect();
        assert_eq!(one_by_one, expected);
    }
}

#[test]
fn reshaping_keeps_the_order_of_any_view() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1000 {
        let shape = random_shape(&mut rng, 6);
        let view = counting(&shape).slice(&random_slice(&mut rng, &shape)).unwrap();
        let view = view.permute(&random_permutation(&mut rng, view.rank())).unwrap();
        let (mut target, mut left) = (vec![], view.len());
        while left > 1 {
            target.push(rng.choice((1..=left).filter(|len| left % len == 0).collect::<Vec<_>>()).unwrap());
            left /= target[target.len() - 1];
        }
        target.push(left);
        let reshaped = view.reshape(&target).unwrap();
        assert_eq!((reshaped.shape(), reshaped.to_vec::<f32>().unwrap()), (&target[..], view.to_vec().unwrap()));
    }
    let stepped = counting(&[4, 6]).slice(s![..;2]).unwrap();
    assert_eq!(stepped.reshape(&[2, 3, 2]).unwrap().as_ptr(), stepped.as_ptr());
}

#[test]
fn ellipsis_new_axes_and_names_follow_the_axes() {
    let tensor = counting(&[2, 3, 4]).with_dim_names(["batch", "", "channel"]).unwrap();
    let sliced = tensor.slice(&Index::parse("None, ..., 1, ::-2").unwrap()).unwrap();
    assert_eq!((sliced.shape(), sliced.strides()[2]), (&[1, 2, 2][..], -2));
    assert_eq!(sliced.dim_names().unwrap(), ["", "batch", "channel"]);
    assert_eq!(tensor.permute(&[2, 0, 1]).unwrap().dim_names().unwrap(), ["channel", "batch", ""]);
    assert_eq!(tensor.slice(s![0, .., 0]).unwrap().dim_names(), None);
    let extreme = Index::Range { start: Some(i64::MAX), stop: Some(i64::MIN), step: i64::MIN };
    assert_eq!(tensor.slice(&[extreme]).unwrap(), tensor.slice(s![1..]).unwrap());
}

#[test]
fn layouts_are_told_apart() {
    let orders = |tensor: &Tensor| (tensor.is_row_major(), tensor.is_column_major(), tensor.is_contiguous());
    let fortran = Tensor::from_vec_column_major(vec![0f32, 3.0, 1.0, 4.0, 2.0, 5.0], &[2, 3]).unwrap();
    assert_eq!((orders(&fortran), fortran.strides()), ((false, true, true), &[1, 2][..]));
    assert_eq!(fortran, counting(&[2, 3]));
    assert_eq!(fortran.as_bytes_in_memory_order().unwrap()[4..8], 3f32.to_ne_bytes());
    assert_eq!(orders(&counting(&[2, 3])), (true, false, true));
    assert_eq!(orders(&counting(&[2, 3]).slice(s![.., 1..]).unwrap()), (false, false, false));
    for both in [counting(&[]), counting(&[0, 3]), counting(&[3]).as_strided(&[1, 3], &[0, 1], 0).unwrap()] {
        assert_eq!(orders(&both), (true, true, true));
    }
    let broadcast = counting(&[3]).as_strided(&[2, 3], &[0, -1], 2).unwrap();
    assert_eq!(broadcast.to_vec_f64().unwrap(), [2.0, 1.0, 0.0, 2.0, 1.0, 0.0]);
}

#[test]
fn elements_are_reached_by_full_or_partial_index() {
    let tensor = counting(&[2, 3, 4]);
    assert_eq!([&[][..], &[1], &[1, 2, 3]].map(|index| tensor.offset(index).unwrap()), [0, 12, 23]);
    assert_eq!(tensor.get::<f32>(&[1, 1]).unwrap(), 16.0);
    assert_eq!(tensor.cast(DType::BFloat16).unwrap().get_f64(&[0, 1, 1]).unwrap(), 5.0);
    assert_eq!(tensor.cast(DType::Float4E2M1Fn).unwrap().get_f32(&[0, 0, 3]).unwrap(), 3.0);
    assert_eq!(counting(&[]).get::<f32>(&[]).unwrap(), 0.0);
    assert_eq!((tensor.shape_text(), counting(&[]).shape_text()), ("2x3x4".into(), "scalar".into()));
}

#[test]
fn misuse_is_an_error() {
    let tensor = counting(&[2, 3]);
    let cases = [
        (tensor.get::<i32>(&[0]).err(), ErrorKind::TypeMismatch),
        (tensor.get::<f32>(&[2]).err(), ErrorKind::OutOfBounds),
        (tensor.get::<f32>(&[0, 0, 0]).err(), ErrorKind::OutOfBounds),
        (tensor.get_flat::<f32>(6).err(), ErrorKind::OutOfBounds),
        (counting(&[2, 0]).offset(&[1]).err(), ErrorKind::OutOfBounds),
        (tensor.slice(s![..;0]).err(), ErrorKind::InvalidArgument),
        (tensor.slice(s![-3]).err(), ErrorKind::OutOfBounds),
        (tensor.permute(&[0, 0]).err(), ErrorKind::InvalidArgument),
        (tensor.reshape(&[4]).err(), ErrorKind::InvalidArgument),
        (tensor.as_strided(&[2, 3], &[4, 1], 0).err(), ErrorKind::OutOfBounds),
        (tensor.as_strided(&[3, 3], &[isize::MAX, isize::MIN], 0).err(), ErrorKind::OutOfBounds),
        (tensor.permute(&[1, 0]).unwrap().as_bytes().err(), ErrorKind::InvalidArgument),
        (tensor.clone().with_dim_names(["x"]).err(), ErrorKind::InvalidArgument),
        (tensor.cast(dtype("<U3")).err(), ErrorKind::Unsupported),
        (counting(&[3]).cast(dtype("q8_0")).err(), ErrorKind::InvalidArgument),
        (counting(&[]).truncate(0).err(), ErrorKind::OutOfBounds),
        (Tensor::from_vec(vec![0u8; 7], &[2, 4]).err(), ErrorKind::InvalidArgument),
        (Tensor::zeros(DType::Int64, &[usize::MAX, 2]).err(), ErrorKind::LimitExceeded),
        (Tensor::zeros(DType::Int64, &[1 << 59]).err(), ErrorKind::LimitExceeded),
    ];
    for (number, (error, kind)) in cases.into_iter().enumerate() {
        assert_eq!(error.map(|error| error.kind()), Some(kind), "case {number}");
    }
}

#[test]
fn writing_copies_only_what_is_shared() {
    let mut tensor = counting(&[2, 3]);
    let address = tensor.as_ptr();
    tensor.set(&[0, 1], 9f32).unwrap();
    assert_eq!(tensor.as_ptr(), address);
    let mut transposed = tensor.permute(&[1, 0]).unwrap();
    transposed.set(&[2, 0], -1f32).unwrap();
    let clone = tensor.clone();
    tensor.as_mut_slice::<f32>().unwrap().fill(0.0);
    assert_eq!(clone.as_slice::<f32>().unwrap(), [0.0, 9.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(transposed.as_slice::<f32>().unwrap(), [0.0, 3.0, 9.0, 4.0, -1.0, 5.0]);
}

#[test]
fn truncating_shares_and_shrinking_frees() {
    let mut tensor = counting(&[4, 2]);
    let whole = tensor.clone();
    tensor.truncate(9).unwrap();
    tensor.truncate(1).unwrap();
    assert_eq!((tensor.shape(), tensor.as_ptr()), (&[1, 2][..], whole.as_ptr()));
    tensor.shrink_to_fit().unwrap();
    assert_ne!(tensor.as_ptr(), whole.as_ptr());
    assert_eq!(tensor, counting(&[1, 2]));
}

#[test]
fn foreign_bytes_are_aligned_and_bools_checked() {
    struct Odd(Vec<u8>);
    impl AsRef<[u8]> for Odd {
        fn as_ref(&self) -> &[u8] {
            &self.0[1..]
        }
    }
    let tensor = Tensor::from_bytes(Odd(vec![9, 1, 0, 0, 0, 2, 0, 0, 0]), DType::Int32, &[2]).unwrap();
    assert_eq!(tensor.as_slice::<i32>().unwrap(), [1, 2]);
    let mut flags = Tensor::from_bytes([0, 2], DType::Bool, &[2]).unwrap();
    assert_eq!(flags.as_slice::<bool>().unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert_eq!(flags.to_vec::<bool>().unwrap(), [false, true]);
    assert_eq!(flags.as_mut_slice::<bool>().unwrap(), [false, true]);
}

#[test]
fn fields_are_views_where_they_are_aligned() {
    for (offset, size, is_shared) in [(2, 6, true), (1, 5, false)] {
        let fields = vec![Field::new("id", DType::UInt8, 0), Field::new("xy", DType::Int16, offset).with_shape(&[2])];
        let mut records = Tensor::zeros(DType::Record(Record::new(fields, size).unwrap()), &[3]).unwrap();
        for (number, record) in records.as_bytes_mut().unwrap().chunks_mut(size).enumerate() {
            (record[offset], record[offset + 2]) = (number as u8, 10 + number as u8);
        }
        let field = records.slice(s![..;-2]).unwrap().field("xy").unwrap();
        assert_eq!((field.shape(), field.to_vec::<i16>().unwrap()), (&[2, 2][..], vec![2, 12, 0, 10]));
        assert_eq!(records.as_bytes().unwrap().as_ptr_range().contains(&field.as_ptr()), is_shared);
        assert_eq!(records.slice(s![1]).unwrap().to_string(), "(0, [1, 11])");
    }
}

#[test]
fn prints_as_numpy_does() {
    let floats = |values: &[f32]| Tensor::from_vec(values.to_vec(), &[values.len()]).unwrap();
    let ints = |shape: &[usize]| counting(shape).cast(DType::Int64).unwrap();
    let dates = |name| Tensor::from_vec(vec![951_827_696_789i64, i64::MIN], &[2]).unwrap().reinterpret(dtype(name));
    let cases = [
        (floats(&[0.1, -2.5, 30.0, f32::NAN]), "[ 0.1 -2.5 30.   nan]"),
        (floats(&[1e-7, 1.5]), "[1.0e-07 1.5e+00]"),
        (floats(&[0.1, 0.25]).cast(DType::Float16).unwrap(), "[0.1  0.25]"),
        (counting(&[]), "0.0"),
        (ints(&[2, 0]), "[]"),
        (ints(&[2, 1, 2]), "[[[0 1]]\n\n [[2 3]]]"),
        (ints(&[2000]), "[   0    1    2 ... 1997 1998 1999]"),
        (ints(&[26]), "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25]"),
        (Tensor::from_vec(vec![true, false], &[2]).unwrap(), "[ True False]"),
        (Tensor::from_bytes(*b"a\0\0\0\x1b\0\0\0", dtype("<U1"), &[2]).unwrap(), "['a' '\\u{1b}']"),
        (dates("M8[ms]").unwrap(), "['2000-02-29T12:34:56.789'                     'NaT']"),
    ];
    for (tensor, text) in cases {
        assert_eq!(tensor.to_string(), text);
        assert_eq!(tensorcask::LazyTensor::from(tensor).preview().unwrap(), text);
    }
    assert!(counting(&[1]).as_strided(&[2; 40], &[0; 40], 0).unwrap().to_string().len() < 1_000_000);
}

#[cfg(feature = "ndarray-0_17")]
#[test]
fn ndarray_sees_any_layout_without_a_copy() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..200 {
        let shape = random_shape(&mut rng, 5);
        let tensor = counting(&shape).slice(&random_slice(&mut rng, &shape)).unwrap();
        let view = tensor.as_ndarray::<f32>().unwrap();
        assert_eq!(view, tensor.to_ndarray::<f32>().unwrap());
        assert!(tensor.is_empty() || view.as_ptr().cast() == tensor.as_ptr());
        let array = view.to_owned().reversed_axes();
        let address = array.as_ptr().cast();
        let back = Tensor::from(array);
        assert!(back.is_empty() || back.as_ptr() == address);
        assert_eq!(back, tensor.permute(&(0..tensor.rank()).rev().collect::<Vec<_>>()).unwrap());
    }
}
