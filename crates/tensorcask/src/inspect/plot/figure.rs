//! What a plot shows, whatever it is drawn on. Positions are fractions of an axis.

use super::{
    PlotKind,
    axis::{Axis, Steps},
    cells::{Cell, Mark, cell_count, reduce},
    colors::{Rgb, Scale, WHITE, blend},
};
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, bail},
    inspect::{
        Stats,
        numbers::{is_integer, numbers},
    },
    layout::Index,
    tree::Number,
};

/// Anything with a shorter side is not taken for an image unless asked.
const MIN_IMAGE: usize = 16;

/// How much detail there is room for.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// Across and down.
    pub(super) pixels: [usize; 2],
    /// The height of a pixel over its width.
    pub(super) pixel_height: usize,
    pub(super) points: usize,
    /// At most 256.
    pub(super) bars: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Pixel {
    pub(super) color: Rgb,
    /// From 0 to 1, for where there are no colours.
    pub(super) level: f32,
    pub(super) mark: Option<Mark>,
}

pub(super) struct Picture {
    /// Row by row, from the top.
    pub(super) pixels: Vec<Pixel>,
    pub(super) size: [usize; 2],
    /// An image has none, and keeps its proportions.
    pub(super) scale: Option<Scale>,
}

pub(super) struct Point {
    pub(super) x: f64,
    /// The least, mean and greatest of the finite values that it stands for.
    pub(super) y: Option<[f64; 3]>,
    pub(super) mark: Option<Mark>,
}

pub(super) enum Body {
    Picture(Picture),
    Line(Vec<Point>),
    Bars(Vec<f64>),
}

pub(super) struct Figure {
    pub(super) title: String,
    summary: String,
    /// How the values were reduced.
    note: String,
    /// Each kind of mark that the tensor has, with a text that counts them.
    pub(super) legend: Vec<(Mark, String)>,
    pub(super) axes: [Axis; 2],
    pub(super) body: Body,
}

/// The body, its axes and the note.
type Drawing = (Body, [Axis; 2], String);

struct Subject<'a> {
    tensor: &'a LazyTensor,
    stats: Stats,
    /// The axes whose length is not 1.
    axes: Vec<usize>,
    room: Room,
}

/// Text from a file must not steer a terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| if "\"'\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

fn index_axis(label: String, len: usize, is_downwards: bool) -> Axis {
    let ends = [-0.5, len as f64 - 0.5];
    Axis::new(label, if is_downwards { [ends[1], ends[0]] } else { ends }, Steps::Whole)
}

impl Subject<'_> {
    fn len(&self, axis: usize) -> usize {
        self.tensor.shape()[axis]
    }

    fn label(&self, axes: &[usize]) -> String {
        let name = |&axis: &usize| match self.tensor.dim_names().map(|names| &names[axis]) {
            Some(name) if !name.is_empty() => printable(name),
            _ => format!("axis {axis}"),
        };
        axes.iter().map(name).collect::<Vec<_>>().join(" × ")
    }

    fn range(&self) -> [f64; 2] {
        [self.stats.min(), self.stats.max()].map(|end| end.map_or(0.0, |end| end.as_f64()))
    }

    fn value_steps(&self) -> Steps {
        if is_integer(self.tensor.dtype()) { Steps::Whole } else { Steps::Real }
    }

    /// The axes of the columns, the rows and the channels, if the shape is that of an image.
    fn image_axes(&self) -> Option<([usize; 2], Option<usize>)> {
        match self.axes[..] {
            [rows, columns] => Some(([columns, rows], None)),
            [rows, columns, channels] if matches!(self.len(channels), 3 | 4) => Some(([columns, rows], Some(channels))),
            [channels, rows, columns] if matches!(self.len(channels), 3 | 4) => Some(([columns, rows], Some(channels))),
            _ => None,
        }
    }

    /// The values of black and white, if the range is that of an image.
    fn image_range(&self) -> Option<[f64; 2]> {
        let [min, max] = self.range();
        [1.0, 255.0].into_iter().find(|&white| min >= 0.0 && max <= white).map(|white| [0.0, white])
    }

    fn suitable_kind(&self) -> PlotKind {
        let is_image = self.image_axes().is_some_and(|(sides, channels)| {
            let has_colors = channels.is_some() || *self.tensor.dtype() == DType::UInt8;
            has_colors && self.image_range().is_some() && sides.iter().all(|&axis| self.len(axis) >= MIN_IMAGE)
        });
        match self.axes.len() {
            _ if is_image => PlotKind::Image,
            0 | 1 => PlotKind::Line,
            2 => PlotKind::HeatMap,
            _ => PlotKind::Histogram,
        }
    }

    /// The picture of a matrix whose sides are these axes, with a pixel for each block of `step`.
    fn picture(&self, sides: [&[usize]; 2], step: [usize; 2], pixels: Vec<Pixel>, scale: Option<Scale>) -> Drawing {
        let size = [0, 1].map(|side| cell_count(self.count(sides[side]), step[side]));
        let axes = [0, 1].map(|side| index_axis(self.label(sides[side]), self.count(sides[side]), side == 1));
        let means = (step != [1, 1]).then(|| format!("means of {}×{}", step[1], step[0]));
        let clipping = scale.as_ref().filter(|scale| scale.is_clipped).map(|_| "outliers clipped".to_owned());
        let origin = scale.as_ref().map(|scale| scale.axis.label.clone()).filter(|label| !label.is_empty());
        let note = means.into_iter().chain(clipping).chain(origin).collect::<Vec<_>>().join(", ");
        (Body::Picture(Picture { pixels, size, scale }), axes, note)
    }

    fn count(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.len(axis)).product()
    }

    fn heat_map(&self) -> Result<Drawing> {
        let (rows, columns) = self.axes.split_at(usize::from(self.axes.len() > 1));
        let size = [self.count(columns), self.count(rows)];
        let step = [0, 1].map(|side| size[side].div_ceil(self.room.pixels[side]));
        let cells = reduce(self.tensor, size, step)?;
        let scale = Scale::fitting(cells.iter().filter_map(Cell::mean).collect());
        let pixel = |cell: &Cell| {
            let level = cell.mean().map_or(0.0, |mean| scale.axis.fraction(mean));
            Pixel { color: scale.color(level), level: level as f32, mark: cell.mark }
        };
        Ok(self.picture([columns, rows], step, cells.iter().map(pixel).collect(), Some(scale)))
    }

    fn image(&self) -> Result<Drawing> {
        let Some((sides, channel_axis)) = self.image_axes() else {
            let shape = self.tensor.shape();
            bail!(InvalidArgument, "an image has two axes, and perhaps 3 or 4 channels first or last; not {shape:?}");
        };
        let (size, Room { pixels: [across, down], pixel_height, .. }) = (sides.map(|axis| self.len(axis)), self.room);
        let shrinkage = size[0].div_ceil(across).max(size[1].div_ceil(down * pixel_height));
        let step = [shrinkage, shrinkage * pixel_height];
        let channel = |axis: usize, number: usize| {
            let index = [vec![Index::from(..); axis], vec![Index::At(number as i64)]].concat();
            reduce(&numbers(self.tensor)?.slice(&index)?, size, step)
        };
        let channels: Vec<_> = match channel_axis {
            Some(axis) => (0..self.len(axis)).map(|number| channel(axis, number)).collect::<Result<_>>()?,
            None => vec![reduce(self.tensor, size, step)?],
        };
        let brightness = Axis::new("", self.image_range().unwrap_or(self.range()), Steps::Real);
        let pixel = |at: usize| {
            let level = |channel: &Vec<Cell>| channel[at].mean().map_or(0.0, |mean| brightness.fraction(mean));
            let levels = [0, 1, 2].map(|number| level(&channels[number % channels.len()]));
            let color = levels.map(|level| (level * 255.0).round() as u8);
            let mark = channels.iter().filter_map(|channel| channel[at].mark).max();
            let color = blend(WHITE, color, channels.get(3).map_or(1.0, level));
            Pixel { color, level: color.map(f32::from).iter().sum::<f32>() / 765.0, mark }
        };
        Ok(self.picture([&sides[..1], &sides[1..]], step, (0..channels[0].len()).map(pixel).collect(), None))
    }

    fn line(&self) -> Result<Drawing> {
        let (len, [min, max]) = (self.tensor.len(), self.range());
        let (step, margin) = (len.div_ceil(self.room.points), (max / 2.0 - min / 2.0) / 16.0);
        let x = index_axis(self.label(&self.axes), len, false);
        let y = Axis::new("", [min - margin, max + margin], self.value_steps());
        let point = |(number, cell): (usize, &Cell)| Point {
            x: x.fraction((number * step + len.min((number + 1) * step) - 1) as f64 / 2.0),
            y: cell.mean().map(|mean| [cell.min, mean, cell.max].map(|value| y.fraction(value))),
            mark: cell.mark,
        };
        let points = reduce(self.tensor, [len, 1], [step, 1])?.iter().enumerate().map(point).collect();
        let note = if step > 1 { format!("range and mean of each {step}") } else { String::new() };
        Ok((Body::Line(points), [x, y], note))
    }

    fn histogram(&self) -> Drawing {
        let (counts, edges) = (self.stats.histogram().counts(), self.stats.histogram().edges());
        let highest = counts.iter().copied().max().unwrap_or(1);
        let visible = counts.iter().filter(|&&count| count > highest / 50).count();
        let is_logarithmic = 3 * visible < counts.iter().filter(|&&count| count > 0).count();
        let height = |count: u64| if is_logarithmic { (count as f64).log10() } else { count as f64 };
        let y = match is_logarithmic {
            true => Axis::new("count", [-0.3, height(highest) * 1.03], Steps::Powers),
            false => Axis::new("count", [0.0, height(highest) * 1.03], Steps::Whole),
        };
        // An integer stands under the middle of its bar.
        let shift = if self.value_steps() == Steps::Whole { 0.5 } else { 0.0 };
        let ends = [edges.first(), edges.last()].map(|edge| edge.map_or(0.0, |edge| edge - shift));
        let bars = counts.iter().map(|&count| y.fraction(height(count)).max(0.0)).collect();
        let note = if is_logarithmic { "logarithmic counts" } else { "" };
        (Body::Bars(bars), [Axis::new("value", ends, self.value_steps()), y], note.into())
    }

    fn summary(&self) -> String {
        let stats = &self.stats;
        let figures = [stats.min(), stats.max(), stats.mean().map(Number::from), stats.std().map(Number::from)];
        let named = ["min", "max", "mean", "std"].iter().zip(figures);
        let summary: Vec<_> = named.filter_map(|(name, figure)| Some(format!("{name} {:.3}", figure?))).collect();
        match self.tensor.dtype().kind() {
            _ if summary.is_empty() => "no finite values".into(),
            DTypeKind::Complex => format!("magnitudes: {}", summary.join("  ")),
            _ => summary.join("  "),
        }
    }
}

impl Figure {
    pub(super) fn of(tensor: &LazyTensor, kind: PlotKind, title: &str, room: Room) -> Result<Self> {
        Self::of_unblamed(tensor, kind, title, room).map_err(|error| tensor.annotate(error))
    }

    /// The summary, and the note if both fit in `room` characters.
    pub(super) fn subtitle(&self, room: usize) -> String {
        let both = format!("{}  ({})", self.summary, self.note);
        if self.note.is_empty() || both.chars().count() > room {
            self.summary.chars().take(room).collect()
        } else {
            both
        }
    }

    fn of_unblamed(tensor: &LazyTensor, kind: PlotKind, title: &str, room: Room) -> Result<Self> {
        if tensor.is_empty() {
            bail!(InvalidArgument, "a tensor of shape {:?} has nothing to plot", tensor.shape());
        }
        let axes = (0..tensor.rank()).filter(|&axis| tensor.shape()[axis] > 1).collect();
        let subject = Subject { tensor, stats: tensor.stats_with_bins(room.bars)?, axes, room };
        let (body, axes, note) = match if kind == PlotKind::Auto { subject.suitable_kind() } else { kind } {
            PlotKind::HeatMap => subject.heat_map()?,
            PlotKind::Image => subject.image()?,
            PlotKind::Line => subject.line()?,
            PlotKind::Histogram | PlotKind::Auto => subject.histogram(),
        };
        let marks = [(Mark::Nan, subject.stats.nans(), "NaN"), (Mark::Infinity, subject.stats.infinities(), "inf")];
        let legend =
            marks.iter().filter(|mark| mark.1 > 0).map(|(mark, count, name)| (*mark, format!("{count} {name}")));
        let title = format!("{}  {}  {:?}", printable(title), tensor.dtype(), tensor.shape()).trim_start().into();
        Ok(Self { title, summary: subject.summary(), note, legend: legend.collect(), axes, body })
    }
}

impl Picture {
    /// The pixel at a place in a copy that is stretched to `size`, which is no smaller.
    pub(super) fn stretched(&self, place: [usize; 2], size: [usize; 2]) -> Pixel {
        let [x, y] = [0, 1].map(|side| place[side] * self.size[side] / size[side]);
        self.pixels[y * self.size[0] + x]
    }
}

/// The pieces of a line, each from one mean to the next. A point that starts none is a piece of its own.
pub(super) fn segments(points: &[Point]) -> impl Iterator<Item = [[f64; 2]; 2]> {
    let place = |point: &Point| Some([point.x, point.y?[1]]);
    points.iter().enumerate().filter_map(move |(number, point)| {
        let from = place(point)?;
        Some([from, points.get(number + 1).and_then(place).unwrap_or(from)])
    })
}

/// At most `room` characters of the text: its end, where a tensor's name says most.
pub(super) fn shortened(text: &str, room: usize) -> String {
    match text.chars().count().checked_sub(room) {
        None | Some(0) => text.into(),
        Some(excess) => "...".chars().chain(text.chars().skip(excess + 3)).take(room).collect(),
    }
}
