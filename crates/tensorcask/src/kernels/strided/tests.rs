use super::*;
use crate::kernels::simd::at_each_level;
use fastrand::Rng;

fn naive(item: usize, axes: &[Axis], src: &[u8], from: isize, dst: &mut [u8], to: isize) {
    match axes {
        [] => dst[to as usize..][..item].copy_from_slice(&src[from as usize..][..item]),
        [axis, inner @ ..] => {
            (0..axis.len as isize).for_each(|i| naive(item, inner, src, from + i * axis.src, dst, to + i * axis.dst))
        }
    }
}

/// Strides, start and size of an array with axes in a random order, each of which takes one of `steps`.
fn layout(rng: &mut Rng, item: usize, shape: &[usize], steps: &[isize]) -> (Vec<isize>, usize, usize) {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    rng.shuffle(&mut order);
    let (mut strides, mut start, mut size) = (vec![0; shape.len()], 0, item);
    for axis in order {
        let step = steps[rng.usize(..steps.len())];
        strides[axis] = step * size as isize;
        let span = shape[axis].saturating_sub(1) * strides[axis].unsigned_abs();
        start += if step < 0 { span } else { 0 };
        size += span + if steps.len() > 1 && rng.u8(..5) == 0 { rng.usize(..9) } else { 0 };
    }
    let skip = rng.usize(..16);
    (strides, skip + start, skip + size)
}

fn check(rng: &mut Rng, item: usize, shape: &[usize], src_steps: &[isize], dst_steps: &[isize]) {
    let (src_strides, src_start, src_size) = layout(rng, item, shape, src_steps);
    let (dst_strides, dst_start, dst_size) = layout(rng, item, shape, dst_steps);
    let axes: Vec<Axis> =
        (0..shape.len()).map(|i| Axis { len: shape[i], src: src_strides[i], dst: dst_strides[i] }).collect();
    let mut src = vec![0; src_size];
    rng.fill(&mut src);
    let mut expected = vec![0xa5; dst_size + 32];
    naive(item, &axes, &src, src_start as isize, &mut expected, dst_start as isize);
    at_each_level(|| {
        let mut dst = vec![0xa5; dst_size + 32];
        copy_strided(item, &axes, &src, src_start, &mut dst[..dst_size], dst_start);
        assert!(dst == expected, "items of {item} bytes along {axes:?}");
    });
}

#[test]
fn small_layouts_match_a_naive_loop() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let item = if rng.bool() { 1 << rng.usize(..5) } else { rng.usize(..80) };
        let shape: Vec<usize> = (0..rng.usize(..5)).map(|_| rng.usize(..6)).collect();
        check(&mut rng, item, &shape, &[1, 1, 1, -1, 2, -3, 0], &[1, 1, 1, 1, 1, 2, -1]);
    }
}

#[test]
fn transposes_match_across_the_edges_of_blocks() {
    let mut rng = Rng::with_seed(2);
    let lens = [2, 3, 4, 5, 8, 15, 16, 17, 33, 64, 65, 130, 259];
    for item in [1, 2, 3, 4, 8, 16] {
        for shape in lens.iter().flat_map(|&rows| lens.map(|columns| [rows, columns])) {
            for _ in 0..if shape[0] * shape[1] < 2000 { 6 } else { 1 } {
                check(&mut rng, item, &shape, &[1], &[1]);
            }
        }
    }
}

#[test]
fn long_axes_match_when_stepped_reversed_or_broadcast() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..500 {
        let (item, shape) = (1 << rng.usize(..4), [rng.usize(1..4), rng.usize(1..20), rng.usize(30..100)]);
        check(&mut rng, item, &shape, &[1, 1, -1, 2, 0], &[1, 1]);
    }
}

#[test]
fn permutations_of_tiny_axes_match() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..25 {
        let item = 1 << rng.usize(..4);
        check(&mut rng, item, &[3, 41, 70], &[1], &[1]);
        check(&mut rng, item, &[2, 3, 2, 1, 2, 2, 3, 2, 2, 3, 2], &[1], &[1]);
    }
}

#[test]
fn items_outside_a_slice_are_refused() {
    let refused = |len, src, dst, src_start| {
        let copy = || copy_strided(4, &[Axis { len, src, dst }], &[0; 16], src_start, &mut [0; 16], 0);
        std::panic::catch_unwind(copy).is_err()
    };
    assert!(!refused(4, 4, 4, 0) && !refused(4, -4, 4, 12));
    assert!(refused(4, 4, 4, 1) && refused(4, -4, 4, 11) && refused(4, 4, 5, 0));
    assert!(refused(3, isize::MIN, 4, 0) && refused(usize::MAX, 0, 4, 0) && refused(1, 4, 4, usize::MAX));
}
