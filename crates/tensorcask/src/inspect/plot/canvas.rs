//! Pixels to draw on. What falls outside is dropped.

use std::{io, ops::Range};

use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use super::colors::{Rgb, WHITE, blend};
use crate::error::Result;

const FONT_SIZE: RasterHeight = RasterHeight::Size20;
pub(super) const LETTER_WIDTH: i32 = get_raster_width(FontWeight::Regular, FONT_SIZE) as i32;
pub(super) const LETTER_HEIGHT: i32 = FONT_SIZE.val() as i32;
const LINE_RADIUS: f64 = 0.8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lettering {
    Plain,
    Bold,
    /// Reads from the bottom up.
    Turned,
}

pub(super) struct Canvas {
    size: [i32; 2],
    pixels: Vec<Rgb>,
}

pub(super) fn text_width(text: &str) -> i32 {
    text.chars().count() as i32 * LETTER_WIDTH
}

impl Canvas {
    pub(super) fn new([width, height]: [usize; 2]) -> Self {
        Self { size: [width as i32, height as i32], pixels: vec![WHITE; width * height] }
    }

    fn pixel(&mut self, x: i32, y: i32) -> Option<&mut Rgb> {
        let is_inside = (0..self.size[0]).contains(&x) && (0..self.size[1]).contains(&y);
        is_inside.then(|| &mut self.pixels[(y * self.size[0] + x) as usize])
    }

    fn tint(&mut self, x: i32, y: i32, color: Rgb, opacity: f64) {
        self.pixel(x, y).into_iter().for_each(|pixel| *pixel = blend(*pixel, color, opacity));
    }

    /// `color` gets places within the rectangle.
    pub(super) fn paint(&mut self, xs: Range<i32>, ys: Range<i32>, color: impl Fn([usize; 2]) -> Rgb) {
        for (down, y) in ys.enumerate() {
            for (across, x) in xs.clone().enumerate() {
                self.pixel(x, y).into_iter().for_each(|pixel| *pixel = color([across, down]));
            }
        }
    }

    pub(super) fn fill(&mut self, xs: Range<i32>, ys: Range<i32>, color: Rgb) {
        self.paint(xs, ys, |_| color);
    }

    pub(super) fn square(&mut self, [x, y]: [i32; 2], radius: i32, color: Rgb) {
        self.fill(x - radius..x + radius + 1, y - radius..y + radius + 1, color);
    }

    /// A smooth line with round ends.
    pub(super) fn line(&mut self, [from, to]: [[f64; 2]; 2], color: Rgb) {
        let reach = |side: usize| from[side].min(to[side]) as i32 - 2..from[side].max(to[side]) as i32 + 3;
        let (run, rise) = (to[0] - from[0], to[1] - from[1]);
        let length_squared = (run * run + rise * rise).max(f64::MIN_POSITIVE);
        for y in reach(1) {
            for x in reach(0) {
                let (right, down) = (f64::from(x) + 0.5 - from[0], f64::from(y) + 0.5 - from[1]);
                let along = ((right * run + down * rise) / length_squared).clamp(0.0, 1.0);
                self.tint(x, y, color, LINE_RADIUS + 0.5 - (right - along * run).hypot(down - along * rise));
            }
        }
    }

    /// Writes from the top left corner of the first letter. The font has Latin-1; all else becomes `?`.
    pub(super) fn text(&mut self, [x, y]: [i32; 2], text: &str, color: Rgb, lettering: Lettering) {
        let weight = if lettering == Lettering::Bold { FontWeight::Bold } else { FontWeight::Regular };
        let letters =
            text.chars().filter_map(|c| get_raster(c, weight, FONT_SIZE).or(get_raster('?', weight, FONT_SIZE)));
        for (number, letter) in (0..).zip(letters) {
            for (down, row) in (0..).zip(letter.rows()) {
                for (along, &ink) in (number * LETTER_WIDTH..).zip(row) {
                    let (x, y) =
                        if lettering == Lettering::Turned { (x + down, y - along) } else { (x + along, y + down) };
                    self.tint(x, y, color, f64::from(ink) / 255.0);
                }
            }
        }
    }

    pub(super) fn to_png(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.size[0] as u32, self.size[1] as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header().map_err(io::Error::from)?;
        writer.write_image_data(self.pixels.as_flattened()).and_then(|()| writer.finish()).map_err(io::Error::from)?;
        Ok(bytes)
    }
}
