//! Pictures of tensors. A tensor is reduced to cells, these make a figure, and that is drawn as a PNG or as text.

mod axis;
mod canvas;
mod cells;
mod colors;
mod figure;
mod png;
mod text;

use std::{path::Path, str::FromStr};

pub use colors::PlotColors;
use figure::Figure;

use crate::{
    engine::LazyTensor,
    error::{Error, Result, bail},
    storage::{Durability, local_path, write_file},
};

/// A way to draw a tensor. Axes of length 1 do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PlotKind {
    /// A line for one axis, an image for what looks like one, a heat map for two axes, and a histogram for more.
    #[default]
    Auto,
    /// The first axis against all others, with a colour bar.
    HeatMap,
    /// The distribution of the values.
    Histogram,
    /// The values in row-major order.
    Line,
    /// Grey, RGB or RGBA, with the channels first or last, and values from 0 to 1 or to 255.
    Image,
}

/// Takes `auto`, `heatmap`, `histogram`, `line` or `image`.
impl FromStr for PlotKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "auto" => Self::Auto,
            "heatmap" => Self::HeatMap,
            "histogram" => Self::Histogram,
            "line" => Self::Line,
            "image" => Self::Image,
            _ => bail!(InvalidArgument, "unknown plot {text:?}; there are auto, heatmap, histogram, line and image"),
        })
    }
}

/// How to draw a tensor. It is read in bounded memory and on all threads, whatever its size, and every NaN and
/// infinity leaves a mark.
///
/// ```
/// use tensorcask::{LazyTensor, Plot, PlotColors, PlotKind, Tensor};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let ramp = LazyTensor::from(Tensor::from_vec((0..600).collect::<Vec<i32>>(), &[20, 30])?);
/// let plot = Plot::new().title("ramp").kind(PlotKind::HeatMap);
/// assert!(plot.clone().colors(PlotColors::from_env()).to_text(&ramp)?.contains("max 599"));
///
/// let plot = plot.size(640, 480);
/// plot.save(&ramp, "ramp.png")?;
/// assert_eq!(std::fs::read("ramp.png")?, plot.to_png(&ramp)?);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Plot {
    kind: PlotKind,
    title: String,
    size: Option<[usize; 2]>,
    colors: PlotColors,
}

impl Plot {
    /// The kind that suits the tensor, without a title.
    pub fn new() -> Self {
        Self::default()
    }

    /// The way to draw.
    pub fn kind(mut self, kind: PlotKind) -> Self {
        self.kind = kind;
        self
    }

    /// What stands before the dtype and the shape.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.title = title.into();
        self
    }

    /// The pixels of a PNG, from 480 by 240 to 4096 by 4096 and by default 1000 by 640; or the most columns and lines
    /// of text, from 40 by 10 to 1000 by 1000 and by default 80 by 24.
    pub fn size(mut self, width: usize, height: usize) -> Self {
        self.size = Some([width, height]);
        self
    }

    /// The colours that text may use; by default none.
    pub fn colors(mut self, colors: PlotColors) -> Self {
        self.colors = colors;
        self
    }

    fn checked_size(&self, default: [usize; 2], min: [usize; 2], max: usize) -> Result<[usize; 2]> {
        let ([width, height], [min_width, min_height]) = (self.size.unwrap_or(default), min);
        if !(min_width..=max).contains(&width) || !(min_height..=max).contains(&height) {
            bail!(InvalidArgument, "the size must be from {min_width}x{min_height} to {max}x{max}");
        }
        Ok([width, height])
    }

    /// The picture as lines of text for a terminal.
    ///
    /// # Errors
    ///
    /// Fails if the size is out of range, if the tensor cannot be drawn so, or if a [read](crate#errors) fails.
    pub fn to_text(&self, tensor: &LazyTensor) -> Result<String> {
        let size = self.checked_size([80, 24], [40, 10], 1000)?;
        let figure = Figure::of(tensor, self.kind, &self.title, text::room(size, self.colors))?;
        Ok(text::draw(&figure, size, self.colors))
    }

    /// The picture as the bytes of a PNG file.
    ///
    /// # Errors
    ///
    /// Fails if the size is out of range, if the tensor cannot be drawn so, or if a [read](crate#errors) fails.
    pub fn to_png(&self, tensor: &LazyTensor) -> Result<Vec<u8>> {
        let size = self.checked_size([1000, 640], [480, 240], 4096)?;
        png::draw(&Figure::of(tensor, self.kind, &self.title, png::room(size))?, size).to_png()
    }

    /// Writes the picture to a PNG file, which holds its old contents or the new ones whatever happens.
    ///
    /// # Errors
    ///
    /// As for [`to_png`](Self::to_png), or if a [write](crate#errors) fails.
    pub fn save(&self, tensor: &LazyTensor, path: impl AsRef<Path>) -> Result<()> {
        let path = &*local_path(path.as_ref());
        if path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("png")) {
            bail!(InvalidArgument, "a plot is saved as PNG, so {} must end in .png", path.display());
        }
        let png = self.to_png(tensor)?;
        write_file(path, &png, Durability::default(), &tensor.job(0)).map_err(|error| error.in_file(path.display()))
    }
}
