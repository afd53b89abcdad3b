//! Axes and their ticks.

use crate::tree::Number;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Steps {
    Real,
    Whole,
    /// The axis runs over logarithms to base 10.
    Powers,
}

#[derive(Clone)]
pub(super) struct Axis {
    pub(super) label: String,
    /// The values at the left and right, or at the bottom and top. They differ.
    pub(super) ends: [f64; 2],
    steps: Steps,
    /// Where the values are too close for short texts to tell apart, ticks count from this instead of from 0.
    origin: f64,
}

impl Axis {
    pub(super) fn new(label: impl Into<String>, [start, end]: [f64; 2], steps: Steps) -> Self {
        let [start, end] = [start, end].map(|value| value.clamp(f64::MIN, f64::MAX));
        let margin = if start / 2.0 == end / 2.0 { (start.abs() / 16.0).max(1.0) } else { 0.0 };
        let ends = [(start - margin).max(f64::MIN), (end + margin).min(f64::MAX)];
        let is_narrow = (ends[1] - ends[0]).abs() < ends[0].abs() / 1000.0;
        let unit = 10f64.powf((ends[1] - ends[0]).abs().log10().ceil());
        let origin = if is_narrow { (ends[0] / unit).round() * unit } else { 0.0 };
        let label = match label.into() {
            label if is_narrow => format!("{label} ticks from {:.15}", Number::from(origin)).trim_start().into(),
            label => label,
        };
        Self { label, ends, steps, origin }
    }

    /// Where a value lies: 0 at the start and 1 at the end.
    pub(super) fn fraction(&self, value: f64) -> f64 {
        // Halves, since the length of the axis may overflow.
        (value / 2.0 - self.ends[0] / 2.0) / (self.ends[1] / 2.0 - self.ends[0] / 2.0)
    }

    /// Round values, about `max_ticks` at the most, each as its fraction and its text.
    pub(super) fn ticks(&self, max_ticks: usize) -> Vec<(f64, String)> {
        let [start, end] = self.ends.map(|value| value - self.origin);
        let (low, high) = (start.min(end), start.max(end));
        let min_step = (high / 2.0 - low / 2.0) / max_ticks.max(2) as f64 * 2.0;
        let min_step = if self.steps == Steps::Real { min_step } else { min_step.max(1.0) };
        let power = 10f64.powf(min_step.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|digit| digit * power).into_iter().find(|&step| step >= min_step);
        let step = step.unwrap_or(10.0 * power);
        let digits = ((low.abs().max(high.abs()) / power).log10().clamp(0.0, 16.0) as usize) + 1;
        let text = |value: f64| match self.steps {
            Steps::Powers => format!("{:.1}", Number::from(10f64.powf(value))),
            _ if self.origin != 0.0 => format!("{:+.digits$}", Number::from(value)),
            _ => format!("{:.digits$}", Number::from(value)),
        };
        let values = (0..=max_ticks.max(2)).map(|number| ((low / step).ceil() + number as f64) * step);
        values
            .take_while(|&value| value <= high)
            .map(|value| (self.fraction(self.origin + value), text(value)))
            .collect()
    }
}
