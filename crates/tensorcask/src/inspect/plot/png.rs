//! A figure in pixels.

use std::ops::Range;

use super::{
    axis::Axis,
    canvas::{Canvas, LETTER_HEIGHT, LETTER_WIDTH, Lettering, text_width},
    colors::{BLUE, PALE_BLUE, Rgb, Scale, WHITE},
    figure::{Body, Figure, Picture, Point, Room, segments, shortened},
};

const INK: Rgb = [20; 3];
const PALE_INK: Rgb = [70; 3];
const GRID: Rgb = [232; 3];
const EDGE: i32 = 12;
const LEFT: i32 = 110;
const TOP: i32 = 70;
const BOTTOM: i32 = 64;
const RIGHT: i32 = 32;
const COLOR_BAR: i32 = 96;
const TICK: i32 = 5;
/// More marks than this would hide the picture if they were enlarged, and show well enough as they are.
const MAX_ENLARGED_MARKS: usize = 300;
/// Fewer points than this are each drawn as a dot.
const MAX_DOTS: usize = 64;

pub(super) fn room([width, height]: [usize; 2]) -> Room {
    let (across, down) = (width - (LEFT + RIGHT) as usize, height - (TOP + BOTTOM) as usize);
    // A cell takes 40 bytes, and an image has four for each pixel.
    let pixels = [across - COLOR_BAR as usize, down].map(|side| side.min(1024));
    Room { pixels, pixel_height: 1, points: across, bars: (across / 5).min(256) }
}

/// The rectangle between the axes.
struct Frame {
    xs: Range<i32>,
    ys: Range<i32>,
}

impl Frame {
    fn x(&self, fraction: f64) -> f64 {
        f64::from(self.xs.start) + fraction * self.xs.len() as f64
    }

    fn y(&self, fraction: f64) -> f64 {
        f64::from(self.ys.end) - fraction * self.ys.len() as f64
    }

    fn outline(&self, canvas: &mut Canvas) {
        let (xs, ys) = (self.xs.start - 1..self.xs.end + 1, self.ys.start - 1..self.ys.end + 1);
        [xs.start, xs.end - 1].into_iter().for_each(|x| canvas.fill(x..x + 1, ys.clone(), PALE_INK));
        [ys.start, ys.end - 1].into_iter().for_each(|y| canvas.fill(xs.clone(), y..y + 1, PALE_INK));
    }

    fn ticks_down(&self, axis: &Axis) -> impl Iterator<Item = (i32, String)> {
        axis.ticks(self.ys.len() / 55).into_iter().map(|(fraction, text)| (self.y(fraction) as i32, text))
    }
}

fn draw_axes(canvas: &mut Canvas, frame: &Frame, [across, down]: &[Axis; 2]) {
    frame.outline(canvas);
    let (left, bottom) = (frame.xs.start, frame.ys.end);
    let mut free = 0;
    for (fraction, text) in across.ticks(frame.xs.len() / 80) {
        let (x, half) = (frame.x(fraction) as i32, text_width(&text) / 2);
        canvas.fill(x..x + 1, bottom..bottom + TICK + 1, PALE_INK);
        if x - half >= free {
            canvas.text([x - half, bottom + TICK + 3], &text, INK, Lettering::Plain);
            free = x + half + LETTER_WIDTH;
        }
    }
    let mut leftmost = left;
    for (y, text) in frame.ticks_down(down) {
        let x = left - TICK - 5 - text_width(&text);
        canvas.fill(left - TICK - 1..left, y..y + 1, PALE_INK);
        canvas.text([x, y - LETTER_HEIGHT / 2], &text, INK, Lettering::Plain);
        leftmost = leftmost.min(x);
    }
    let label = shortened(&across.label, (frame.xs.len() / LETTER_WIDTH as usize).max(12));
    let place = [frame.x(0.5) as i32 - text_width(&label) / 2, bottom + TICK + LETTER_HEIGHT + 8];
    canvas.text(place, &label, INK, Lettering::Plain);
    let label = shortened(&down.label, (frame.ys.len() / LETTER_WIDTH as usize).max(12));
    let place = [(leftmost - LETTER_HEIGHT - 8).max(0), frame.y(0.5) as i32 + text_width(&label) / 2];
    canvas.text(place, &label, INK, Lettering::Turned);
}

fn draw_color_bar(canvas: &mut Canvas, beside: &Frame, scale: &Scale) {
    let bar = Frame { xs: beside.xs.end + 18..beside.xs.end + 36, ys: beside.ys.clone() };
    canvas.paint(bar.xs.clone(), bar.ys.clone(), |[_, y]| scale.color(1.0 - (y as f64 + 0.5) / bar.ys.len() as f64));
    bar.outline(canvas);
    for (y, text) in bar.ticks_down(&scale.axis) {
        canvas.fill(bar.xs.end..bar.xs.end + TICK + 1, y..y + 1, PALE_INK);
        canvas.text([bar.xs.end + TICK + 4, y - LETTER_HEIGHT / 2], &text, INK, Lettering::Plain);
    }
}

fn draw_picture(canvas: &mut Canvas, frame: &Frame, picture: &Picture) {
    canvas.paint(frame.xs.clone(), frame.ys.clone(), |place| {
        let pixel = picture.stretched(place, [frame.xs.len(), frame.ys.len()]);
        pixel.mark.map_or(pixel.color, |mark| mark.color())
    });
    let [across, down] = picture.size;
    let mut marks: Vec<_> =
        picture.pixels.iter().enumerate().filter_map(|(at, pixel)| Some((pixel.mark?, at))).collect();
    marks.sort_unstable();
    let are_small = frame.xs.len() < 9 * across || frame.ys.len() < 9 * down;
    for marks in marks.chunk_by(|a, b| a.0 == b.0).filter(|marks| are_small && marks.len() <= MAX_ENLARGED_MARKS) {
        for (radius, color) in [(7, INK), (6, WHITE), (4, marks[0].0.color())] {
            for (_, at) in marks {
                let (x, y) = ((at % across) as f64 + 0.5, (at / across) as f64 + 0.5);
                canvas.square(
                    [frame.x(x / across as f64) as i32, frame.y(1.0 - y / down as f64) as i32],
                    radius,
                    color,
                );
            }
        }
    }
    picture.scale.iter().for_each(|scale| draw_color_bar(canvas, frame, scale));
}

fn draw_line(canvas: &mut Canvas, frame: &Frame, points: &[Point]) {
    let half = frame.xs.len() as f64 / points.len() as f64 / 2.0;
    for point in points {
        if let Some([low, _, high]) = point.y.filter(|[low, _, high]| low < high) {
            let xs = (frame.x(point.x) - half) as i32..(frame.x(point.x) + half).ceil() as i32;
            canvas.fill(xs, frame.y(high) as i32..frame.y(low) as i32 + 1, PALE_BLUE);
        }
    }
    for segment in segments(points) {
        let [from, to] = segment.map(|[x, y]| [frame.x(x), frame.y(y)]);
        canvas.line([from, to], BLUE);
        if points.len() <= MAX_DOTS {
            canvas.square(from.map(|side| side as i32), 2, BLUE);
        }
    }
    for (x, mark) in points.iter().filter_map(|point| Some((frame.x(point.x) as i32, point.mark?))) {
        canvas.fill(x - 1..x + 1, frame.ys.clone(), mark.color());
    }
}

fn draw_bars(canvas: &mut Canvas, frame: &Frame, bars: &[f64]) {
    let edge = |number: usize| frame.x(number as f64 / bars.len() as f64).round() as i32;
    for (number, &height) in bars.iter().enumerate().filter(|(_, height)| **height > 0.0) {
        let top = (frame.y(height).round() as i32).min(frame.ys.end - 2);
        canvas.fill(edge(number)..edge(number + 1) - 1, top..frame.ys.end, BLUE);
    }
}

fn draw_heading(canvas: &mut Canvas, figure: &Figure, width: i32) {
    let mut right = width - EDGE;
    for (mark, text) in figure.legend.iter().rev() {
        right -= text_width(text);
        canvas.text([right, EDGE], text, INK, Lettering::Bold);
        canvas.square([right - 12, EDGE + LETTER_HEIGHT / 2], 5, mark.color());
        right -= 32;
    }
    let letters = |right: i32| ((right - EDGE) / LETTER_WIDTH).max(0) as usize;
    canvas.text([EDGE, EDGE], &shortened(&figure.title, letters(right)), INK, Lettering::Bold);
    canvas.text([EDGE, EDGE + LETTER_HEIGHT + 4], &figure.subtitle(letters(width - EDGE)), PALE_INK, Lettering::Plain);
}

fn frame_for(figure: &Figure, [width, height]: [i32; 2]) -> Frame {
    let (mut across, mut down) = (width - LEFT - RIGHT, height - TOP - BOTTOM);
    let mut left = LEFT;
    match &figure.body {
        Body::Picture(Picture { scale: Some(_), .. }) => across -= COLOR_BAR,
        Body::Picture(Picture { size, .. }) => {
            let zoom = (f64::from(across) / size[0] as f64).min(f64::from(down) / size[1] as f64);
            let [zoomed_across, zoomed_down] = size.map(|side| (side as f64 * zoom).round() as i32);
            (left, across, down) = (left + (across - zoomed_across) / 2, zoomed_across, zoomed_down);
        }
        _ => {}
    }
    Frame { xs: left..left + across, ys: TOP..TOP + down }
}

pub(super) fn draw(figure: &Figure, size: [usize; 2]) -> Canvas {
    let (mut canvas, frame) = (Canvas::new(size), frame_for(figure, size.map(|side| side as i32)));
    frame.ticks_down(&figure.axes[1]).for_each(|(y, _)| canvas.fill(frame.xs.clone(), y..y + 1, GRID));
    draw_axes(&mut canvas, &frame, &figure.axes);
    match &figure.body {
        Body::Picture(picture) => draw_picture(&mut canvas, &frame, picture),
        Body::Line(points) => draw_line(&mut canvas, &frame, points),
        Body::Bars(bars) => draw_bars(&mut canvas, &frame, bars),
    }
    draw_heading(&mut canvas, figure, size[0] as i32);
    canvas
}
