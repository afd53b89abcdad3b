//! Memory that comes straight from the operating system, in huge pages.
//!
//! Page faults are most of the cost of a load, and huge pages make them 512 times rarer.

use std::{ptr::NonNull, sync::Arc};

use memmap2::{MmapOptions, MmapRaw};

use super::Buffer;

pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// Only Linux has both transparent huge pages and a way to give back part of a mapping at once.
pub(super) const CAN_SHARE: bool = cfg!(target_os = "linux");
/// Below this, rounding up to whole pages wastes too much.
pub(super) const MIN_SHARE: usize = 16 << 10;

/// Whole pages of an anonymous mapping.
struct Share {
    mapping: Arc<MmapRaw>,
    #[cfg(target_os = "linux")]
    range: std::ops::Range<usize>,
}

impl Drop for Share {
    fn drop(&mut self) {
        // The last share unmaps everything anyway.
        if Arc::strong_count(&self.mapping) > 1 {
            #[cfg(target_os = "linux")]
            // SAFETY: these pages belong to this share alone, and no buffer refers to it any more.
            let _ = unsafe {
                self.mapping.unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    self.range.start,
                    self.range.len(),
                )
            };
        }
    }
}

fn page_size() -> usize {
    #[cfg(unix)]
    return rustix::param::page_size();
    #[cfg(not(unix))]
    4096
}

/// Zeroed buffers of these sizes, one after the other in a mapping that starts on a huge page.
pub(super) fn carve(lens: &[usize]) -> Option<Vec<Buffer>> {
    let page = page_size();
    let total = lens.iter().try_fold(0usize, |total, len| total.checked_add(len.checked_next_multiple_of(page)?))?;
    // A last huge page that is at least a quarter used costs less than its small pages would.
    let huge = total.checked_add(HUGE_PAGE * 3 / 4)? / HUGE_PAGE * HUGE_PAGE;
    let mapping = MmapOptions::new().len(total.max(huge).checked_add(HUGE_PAGE)?).map_anon().ok()?;
    let mapping = Arc::new(MmapRaw::from(mapping));
    let mut at = mapping.as_ptr().addr().next_multiple_of(HUGE_PAGE) - mapping.as_ptr().addr();
    // Only advice: without huge pages all is slower, and nothing is wrong.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise_range(memmap2::Advice::HugePage, at, huge);
    let share = |&len: &usize| {
        let range = at..at + len.next_multiple_of(page);
        at = range.end;
        let start = NonNull::new(mapping.as_mut_ptr().wrapping_add(range.start))?;
        let owner = Arc::new(Share {
            mapping: mapping.clone(),
            #[cfg(target_os = "linux")]
            range,
        });
        Some(Buffer { owner, start, len, writable: true })
    };
    lens.iter().map(share).collect()
}

/// Asks for huge pages under the part of `bytes` that whole ones can cover.
pub(super) fn advise_huge(bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    if let Some(rest) = bytes.get_mut(bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE..)
        && rest.len() >= HUGE_PAGE
    {
        let len = rest.len() / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the pages are ours, and this advice changes no byte.
        let _ = unsafe { rustix::mm::madvise(rest.as_mut_ptr().cast(), len, rustix::mm::Advice::LinuxHugepage) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = bytes;
}

/// Has the small pages under `bytes` made ready for writing in one call, which costs a quarter less than their faults.
pub(crate) fn prefault(bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    if bytes.len() >= 16 * page_size() {
        let skipped = bytes.as_ptr().addr().wrapping_neg() % page_size();
        let pages = &mut bytes[skipped..];
        // SAFETY: we may write to each page that the range touches, and this advice changes no byte.
        let _ = unsafe {
            rustix::mm::madvise(pages.as_mut_ptr().cast(), pages.len(), rustix::mm::Advice::LinuxPopulateWrite)
        };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = bytes;
}
