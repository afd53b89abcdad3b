//! `tensorcask plot`.

use std::{io::Write, path::PathBuf};

use clap::Args;
use tensorcask::{Plot, PlotColors, PlotKind};

use crate::{
    failure::{Failure, Outcome, SUCCESS},
    progress::Bar,
    reading::{Reading, Slice, is_standard, with},
    terminal::Stdout,
};

/// A larger terminal does not get a larger plot unless asked.
const MAX_DEFAULT_SIZE: (usize, usize) = (140, 44);

/// Draw a tensor as a heat map, a histogram, a line or an image, in the terminal or as a PNG
#[derive(Args)]
#[command(after_help = "Examples:
  tensorcask plot losses.npy
  tensorcask plot model.safetensors wpe.weight -o positions.png
  tensorcask plot model.safetensors wte.weight --slice :1000 --kind histogram")]
pub(crate) struct PlotCommand {
    /// A file, or the folder of a sharded model; - is standard input
    file: PathBuf,

    /// The tensor, if the file has several
    name: Option<String>,

    /// Write a PNG file instead; - is standard output
    #[arg(long, short, value_name = "PNG")]
    output: Option<PathBuf>,

    /// auto, heatmap, histogram, line or image
    #[arg(long, default_value = "auto")]
    kind: PlotKind,

    /// Draw only this part, as in NumPy: '0:10,::2'
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,

    /// The pixels of a PNG, or the columns and lines of text: 1600x900
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = parse_size)]
    size: Option<(usize, usize)>,

    #[command(flatten)]
    reading: Reading,
}

fn parse_size(text: &str) -> Result<(usize, usize), &'static str> {
    let parse = |(width, height): (&str, &str)| Some((width.parse().ok()?, height.parse().ok()?));
    text.split_once('x').and_then(parse).ok_or("write it as WIDTHxHEIGHT, such as 1600x900")
}

impl PlotCommand {
    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        if self.output.as_deref().is_some_and(is_standard) && out.is_terminal() {
            return Err(Failure::Usage(
                "a PNG is not written to a terminal; redirect the output, or name a file".into(),
            ));
        }
        let bar = Bar::new("reading");
        let archive = self.reading.open(&self.file, Some(&bar))?;
        let (name, tensor) =
            archive.tensor_slice(self.name.as_deref(), self.slice.as_ref().map_or(&[], |slice| &slice.0))?;
        // The last two lines are left for the prompt.
        let screen = out.size().filter(|_| self.output.is_none()).map(|(columns, lines)| {
            (columns.clamp(40, MAX_DEFAULT_SIZE.0), lines.saturating_sub(2).clamp(10, MAX_DEFAULT_SIZE.1))
        });
        let plot = Plot::new().kind(self.kind).title(name);
        let plot = with(plot, self.size.or(screen), |plot, (width, height)| plot.size(width, height));
        match &self.output {
            Some(path) if is_standard(path) => out.binary()?.write_all(&plot.to_png(&tensor)?)?,
            Some(path) => plot.save(&tensor, path)?,
            None => {
                let text = with(plot, out.is_terminal().then(PlotColors::from_env), Plot::colors).to_text(&tensor)?;
                drop(bar);
                out.line(text)?;
            }
        }
        Ok(SUCCESS)
    }
}
