//! A figure in characters: half blocks for pictures, Braille for lines, and eighth blocks for bars.

use super::{
    axis::Axis,
    cells::Mark,
    colors::{BLUE, PALE_BLUE, PlotColors, Scale},
    figure::{Body, Figure, Picture, Pixel, Point, Room, segments, shortened},
};

/// The columns that are kept for the ticks on the left, and for the colour bar.
const LEFT: usize = 10;
const COLOR_BAR: usize = 13;
/// The lines above and below the body.
const OTHER_LINES: usize = 6;
const SHADES: [&str; 5] = [" ", "░", "▒", "▓", "█"];
const EIGHTHS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
/// The bit of each dot of a Braille character, by row and column.
const DOTS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// Lines of characters, each with its own colours.
type Block = Vec<Vec<String>>;

pub(super) fn room([columns, lines]: [usize; 2], colors: PlotColors) -> Room {
    let (across, down) = (columns - LEFT - 1, lines - OTHER_LINES);
    let pixel_height = if colors == PlotColors::None { 2 } else { 1 };
    let pixels = [across - COLOR_BAR, 2 * down / pixel_height];
    Room { pixels, pixel_height, points: 2 * across, bars: across.min(256) }
}

fn mark_text(mark: Mark, colors: PlotColors) -> String {
    colors.paint(if mark == Mark::Nan { "N" } else { "I" }, [0; 3], Some(mark.color()))
}

/// One character for a pixel and the one below it.
fn pixel_text(upper: Pixel, lower: Pixel, colors: PlotColors) -> String {
    match upper.mark.max(lower.mark) {
        Some(mark) => mark_text(mark, colors),
        None if colors == PlotColors::None => SHADES[((upper.level * 5.0) as usize).min(4)].into(),
        None => colors.paint("▀", upper.color, Some(lower.color)),
    }
}

fn picture_block(picture: &Picture, room: Room, colors: PlotColors) -> Block {
    // Small matrices do not need the whole screen.
    let mut zoom = [0, 1].map(|side| (room.pixels[side] / picture.size[side]).min(8));
    match picture.scale {
        None => zoom = [zoom[0].min(zoom[1]); 2],
        Some(_) if zoom[1] > 1 => zoom[1] = (zoom[1] * room.pixel_height / 2).min(2) * 2 / room.pixel_height,
        Some(_) => {}
    }
    let size = [0, 1].map(|side| picture.size[side] * zoom[side]);
    let line = |y: usize| {
        let pixel = |x: usize, y: usize| picture.stretched([x, y.min(size[1] - 1)], size);
        (0..size[0]).map(|x| pixel_text(pixel(x, y), pixel(x, y + 2 - room.pixel_height), colors)).collect()
    };
    (0..size[1]).step_by(2 / room.pixel_height).map(line).collect()
}

/// Which of `count` places a fraction falls in.
fn place(fraction: f64, count: usize) -> usize {
    ((fraction * count as f64) as usize).min(count - 1)
}

fn line_block(points: &[Point], [columns, lines]: [usize; 2], colors: PlotColors) -> Block {
    let mut cells = vec![vec![(0, PALE_BLUE); columns]; lines];
    let mut stroke = |[from, to]: [[f64; 2]; 2], color| {
        let steps = ((to[0] - from[0]) * (2 * columns) as f64).max((to[1] - from[1]).abs() * (4 * lines) as f64);
        for step in 0..=steps.ceil() as usize {
            let [x, y] = [0, 1].map(|side| from[side] + (to[side] - from[side]) * step as f64 / steps.ceil().max(1.0));
            let (x, y) = (place(x, 2 * columns), place(1.0 - y, 4 * lines));
            let cell = &mut cells[y / 4][x / 2];
            *cell = (cell.0 | DOTS[y % 4][x % 2], color);
        }
    };
    for point in points {
        point.y.iter().for_each(|&[low, _, high]| stroke([[point.x, low], [point.x, high]], PALE_BLUE));
    }
    segments(points).for_each(|segment| stroke(segment, BLUE));
    let text = |&(dots, color): &(u8, _)| match char::from_u32(0x2800 + u32::from(dots)) {
        Some(braille) if dots != 0 => colors.paint(&braille.to_string(), color, None),
        _ => " ".into(),
    };
    let mut block: Block = cells.iter().map(|line| line.iter().map(text).collect()).collect();
    for mark in [Mark::Infinity, Mark::Nan] {
        for point in points.iter().filter(|point| point.mark == Some(mark)) {
            block[0][place(point.x, columns)] = mark_text(mark, colors);
        }
    }
    block
}

fn bars_block(bars: &[f64], [columns, lines]: [usize; 2], colors: PlotColors) -> Block {
    let bars = if bars.is_empty() { &[0.0] } else { bars };
    let line = |line: usize| {
        let text = |height: &f64| {
            let eighths = ((height * (8 * lines) as f64).ceil() as usize).saturating_sub(8 * line).min(8);
            let text = if eighths == 0 { " ".into() } else { colors.paint(EIGHTHS[eighths], BLUE, None) };
            std::iter::repeat_n(text, columns / bars.len())
        };
        bars.iter().flat_map(text).collect()
    };
    (0..lines).rev().map(line).collect()
}

/// The text of the tick on each line, from the top.
fn ticks_down(axis: &Axis, lines: usize) -> Vec<String> {
    let mut texts = vec![String::new(); lines];
    for (fraction, text) in axis.ticks((lines / 2).clamp(lines.min(4), 8)) {
        texts[place(1.0 - fraction, lines)] = text;
    }
    texts
}

/// The line of the axis, and that of its ticks' texts, which starts `left` columns sooner.
fn ticks_across(axis: &Axis, left: usize, columns: usize) -> [String; 2] {
    let (mut rule, mut texts) = (vec!['─'; columns], String::new());
    for (fraction, text) in axis.ticks(columns / 7) {
        let column = place(fraction, columns);
        let start = (left + column).saturating_sub(text.len() / 2).min((left + columns + 1).saturating_sub(text.len()));
        if start > texts.len() {
            rule[column] = '┬';
            texts = format!("{texts:start$}{text}");
        }
    }
    [rule.into_iter().collect(), texts]
}

fn color_bar(scale: &Scale, lines: usize, colors: PlotColors) -> Vec<String> {
    let pixel = |line: f64| {
        let level = 1.0 - line / lines as f64;
        Pixel { color: scale.color(level), level: level as f32, mark: None }
    };
    let line = |(line, tick): (usize, String)| {
        let patch = pixel_text(pixel(line as f64 + 0.25), pixel(line as f64 + 0.75), colors);
        format!("  {patch}{patch} {tick}")
    };
    ticks_down(&scale.axis, lines).into_iter().enumerate().map(line).collect()
}

pub(super) fn draw(figure: &Figure, size: [usize; 2], colors: PlotColors) -> String {
    let inner = [size[0] - LEFT - 1, size[1] - OTHER_LINES];
    let mut block = match &figure.body {
        Body::Picture(picture) => picture_block(picture, room(size, colors), colors),
        Body::Line(points) => line_block(points, inner, colors),
        Body::Bars(bars) => bars_block(bars, inner, colors),
    };
    let (columns, [across, down]) = (block[0].len(), &figure.axes);
    let ticks = ticks_down(down, block.len());
    if let Body::Picture(Picture { scale: Some(scale), .. }) = &figure.body {
        let bar = color_bar(scale, block.len(), colors);
        block.iter_mut().zip(bar).for_each(|(line, patch)| line.push(patch));
    }
    let left = ticks.iter().map(String::len).max().unwrap_or(0);
    let legend =
        |colors| figure.legend.iter().map(move |(mark, text)| format!("  {} {text}", mark_text(*mark, colors)));
    let room_for_title = size[0].saturating_sub(legend(PlotColors::None).map(|text| text.len()).sum());
    let mut lines = vec![
        shortened(&figure.title, room_for_title) + &legend(colors).collect::<String>(),
        figure.subtitle(size[0]),
        shortened(&down.label, size[0]),
    ];
    for (line, tick) in block.iter().zip(ticks) {
        lines.push(format!("{tick:>left$} {}{}", if tick.is_empty() { '│' } else { '┤' }, line.concat()));
    }
    let [rule, texts] = ticks_across(across, left + 2, columns);
    let label = shortened(&across.label, inner[0]);
    lines.extend([format!("{:left$} └{rule}", ""), texts, format!("{:left$}  {label:^columns$}", "")]);
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}
