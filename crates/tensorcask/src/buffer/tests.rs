//! What the unsafe code must keep true. Miri and valgrind run these too.

use super::*;

#[test]
fn fresh_buffers_are_zeroed_aligned_and_apart() -> Result<()> {
    // Miri has no `madvise`.
    let largest = if cfg!(miri) { 100 } else { HUGE_PAGE + 1 };
    let mut buffers = Buffer::zeroed_batch(&[0, 1, 63, 20_000, largest, 17_000])?;
    for (number, buffer) in (1..).zip(&mut buffers) {
        assert!(buffer.as_ptr().addr().is_multiple_of(ALIGNMENT) && buffer.bytes() == vec![0; buffer.len()]);
        buffer.fresh_mut().fill(number);
    }
    // Dropping one gives its pages back, and none of its neighbours'.
    drop(buffers.remove(4));
    for (number, buffer) in [1, 2, 3, 4, 6].into_iter().zip(&buffers) {
        assert!(buffer.bytes() == vec![number; buffer.len()]);
    }
    Ok(())
}

#[test]
fn only_the_sole_handle_writes_and_a_slice_keeps_the_memory() {
    let mut whole = Buffer::from_vec(vec![0x0201u16, 0x0403, 0x0605]);
    let mut part = whole.slice(1..5);
    assert!(whole.bytes_mut().is_none() && part.bytes_mut().is_none());
    drop(whole);
    part.fresh_mut()[0] = 9;
    let end = part.slice(4..4);
    assert_eq!(std::thread::spawn(move || part.bytes().to_vec()).join().unwrap(), [9, 3, 4, 5]);
    assert!(end.bytes().is_empty());
}

#[test]
fn an_owners_bytes_are_never_written() {
    for mut buffer in [Buffer::from_owner([1, 2, 3]), Buffer::from_owner(Box::<[u8]>::from([1, 2, 3]))] {
        assert!(buffer.bytes_mut().is_none());
        assert_eq!(buffer.slice(1..3).bytes(), [2, 3]);
    }
}

#[test]
fn nested_scratch_does_not_overlap() -> Result<()> {
    for _ in 0..2 {
        with_scratch(100, |outer| {
            outer.fill(1);
            with_scratch(100, |inner| {
                inner.fill(2);
                Ok(())
            })?;
            assert_eq!(outer, [1; 100]);
            Ok(())
        })?;
    }
    Ok(())
}
