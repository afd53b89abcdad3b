//! Copies between strided layouts.

/// One axis of a strided copy. Strides count bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    pub(crate) src: isize,
    pub(crate) dst: isize,
}

/// Copies an item of `item` bytes for every index of `axes`. The starts are the byte offsets of the first index.
pub(crate) fn copy_strided(item: usize, axes: &[Axis], src: &[u8], src_start: usize, dst: &mut [u8], dst_start: usize) {
    if axes.iter().any(|axis| axis.len == 0) {
        return;
    }
    let Some((axis, inner)) = axes.split_first() else {
        return dst[dst_start..][..item].copy_from_slice(&src[src_start..][..item]);
    };
    for index in 0..axis.len as isize {
        let (from, to) =
            (src_start.wrapping_add_signed(index * axis.src), dst_start.wrapping_add_signed(index * axis.dst));
        copy_strided(item, inner, src, from, dst, to);
    }
}
