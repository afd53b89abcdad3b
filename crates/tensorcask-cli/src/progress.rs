//! The progress bar.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use tensorcask::Progress;

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(200);
const TEMPLATE: &str =
    "{msg} [{wide_bar:.cyan/blue}] {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}";

/// A bar on standard error, if that is a terminal. It is wiped when dropped.
pub(crate) struct Bar {
    bar: ProgressBar,
    start: Instant,
}

impl Bar {
    pub(crate) fn new(activity: &'static str) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::no_length().with_style(style.progress_chars("=> ")).with_message(activity);
        Self { bar, start: Instant::now() }
    }

    /// A function of the bytes done and the bytes in all.
    pub(crate) fn setter(&self) -> impl Fn(u64, u64) + Send + Sync + use<> {
        let (bar, start) = (self.bar.clone(), self.start);
        move |done, total| {
            if start.elapsed() >= DELAY {
                bar.update(|state| {
                    state.set_len(total.max(done));
                    state.set_pos(done);
                });
            }
        }
    }

    /// For the library's options.
    pub(crate) fn callback(&self) -> impl Fn(Progress) -> ControlFlow<()> + Send + Sync + use<> {
        let set = self.setter();
        move |progress| {
            set(progress.done(), progress.total());
            ControlFlow::Continue(())
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.bar.length().is_some() {
            self.bar.finish_and_clear();
        }
    }
}
