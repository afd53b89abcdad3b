//! Colours: of values, of marks, and on terminals.

use super::{
    axis::{Axis, Steps},
    cells::Mark,
};

pub(super) type Rgb = [u8; 3];

pub(super) const WHITE: Rgb = [255; 3];
pub(super) const BLUE: Rgb = [43, 112, 186];
pub(super) const PALE_BLUE: Rgb = [158, 194, 230];
/// The share of the cells at either end that may lie beyond the colour bar.
const OUTLIERS: f64 = 0.005;

/// The colours that a terminal has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PlotColors {
    /// No escape sequences: shades stand for colours, `N` for NaN and `I` for an infinity.
    #[default]
    None,
    /// The 256 colours of xterm.
    Ansi256,
    /// 24-bit colour.
    TrueColor,
}

impl PlotColors {
    /// What a program's environment says of its terminal, through `NO_COLOR`, `TERM` and `COLORTERM`.
    pub fn from_env() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        match &*variable("COLORTERM") {
            _ if !variable("NO_COLOR").is_empty() || variable("TERM") == "dumb" => Self::None,
            "truecolor" | "24bit" => Self::TrueColor,
            _ => Self::Ansi256,
        }
    }

    /// `text` in a colour, perhaps on another.
    pub(super) fn paint(self, text: &str, ink: Rgb, paper: Option<Rgb>) -> String {
        let code = |[red, green, blue]: Rgb| match self {
            Self::TrueColor => format!("2;{red};{green};{blue}"),
            _ => format!("5;{}", nearest_of_256([red, green, blue])),
        };
        match (self, paper) {
            (Self::None, _) => text.into(),
            (_, None) => format!("\x1b[38;{}m{text}\x1b[0m", code(ink)),
            (_, Some(paper)) => format!("\x1b[38;{};48;{}m{text}\x1b[0m", code(ink), code(paper)),
        }
    }
}

/// The nearer of the best in xterm's colour cube and the best of its greys.
fn nearest_of_256(color: Rgb) -> u8 {
    let steps = color.map(|part| if part < 48 { 0 } else { (part.max(75) - 35) / 40 });
    let grey = ((color.iter().map(|&part| u16::from(part)).sum::<u16>() / 3).saturating_sub(3) / 10).min(23) as u8;
    let distance = |other: Rgb| color.iter().zip(other).map(|(a, b)| u32::from(a.abs_diff(b)).pow(2)).sum::<u32>();
    let in_cube = steps.map(|step| if step == 0 { 0 } else { 55 + 40 * step });
    if distance([8 + 10 * grey; 3]) < distance(in_cube) {
        232 + grey
    } else {
        16 + 36 * steps[0] + 6 * steps[1] + steps[2]
    }
}

pub(super) fn blend(under: Rgb, over: Rgb, opacity: f64) -> Rgb {
    let part =
        |at: usize| f64::from(under[at]) + (f64::from(over[at]) - f64::from(under[at])) * opacity.clamp(0.0, 1.0);
    [0, 1, 2].map(|at| part(at).round() as u8)
}

impl Mark {
    /// Neither colour map has these.
    pub(super) fn color(self) -> Rgb {
        match self {
            Self::Nan => [255, 0, 255],
            Self::Infinity => [255, 140, 0],
        }
    }
}

/// A colour bar.
pub(super) struct Scale {
    pub(super) axis: Axis,
    is_diverging: bool,
    /// Whether some values lie beyond its ends.
    pub(super) is_clipped: bool,
}

impl Scale {
    /// Values of both signs get blue and red around a white 0. Outliers do not get to wash out all the rest.
    pub(super) fn fitting(mut values: Vec<f64>) -> Self {
        let last = values.len().saturating_sub(1);
        let mut nth =
            |at: usize| if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(at, f64::total_cmp).1 };
        let outliers = (last as f64 * OUTLIERS) as usize;
        let (all, inner) = ([nth(0), nth(last)], [nth(outliers), nth(last - outliers)]);
        let length = |[low, high]: [f64; 2]| high / 2.0 - low / 2.0;
        let is_clipped = length(inner) > 0.0 && length(inner) < length(all) / 2.0;
        let [low, high] = if is_clipped { inner } else { all };
        let (reach, is_diverging) = (high.max(-low), high.min(-low) > high.max(-low) / 8.0);
        let ends = if is_diverging { [-reach, reach] } else { [low, high] };
        Self { axis: Axis::new("", ends, Steps::Real), is_diverging, is_clipped }
    }

    pub(super) fn color(&self, fraction: f64) -> Rgb {
        let fraction = fraction.clamp(0.0, 1.0);
        match self.is_diverging {
            true => colorous::RED_BLUE.eval_continuous(1.0 - fraction).into_array(),
            false => colorous::VIRIDIS.eval_continuous(fraction).into_array(),
        }
    }
}
