//! `tensorcask convert`.

use std::{
    ops::ControlFlow,
    path::PathBuf,
    sync::{atomic::Ordering::SeqCst, mpsc},
};

use clap::Args;
use tensorcask::{
    ByteOrder, Change, Chunks, Compression, Conversion, DType, DimNames, ErrorKind, Format, Result, WriteOptions,
};

use crate::{
    failure::{Failure, Outcome, SUCCESS},
    interrupt::{INTERRUPTED, Interrupt},
    metadata::Entry,
    progress::Bar,
    reading::{NameFilter, Reading, Slice, is_standard, with},
    selection::{Joining, Selection},
    terminal::{self, Stdout, escaped},
    text,
};

/// Write files as another format, or merge, split, cast, filter or compress them
#[derive(Args)]
#[command(after_help = r"The steps run in the order --root, --key, --only, --exclude, --dense, --slice, --dtype,
--rename, --join. No model architecture is mapped: a GGUF file gets the names and the metadata of its input.

Examples:
  tensorcask convert model.safetensors model.npz --compress deflate
  tensorcask convert model.npz half.safetensors --dtype bfloat16 --max-shard-size 100MB
  tensorcask convert checkpoint.pt model.safetensors --root model --rename '^module\.='
  tensorcask convert model/ half/ --dtype '*norm*=float32' --dtype bfloat16 --dry-run
  tensorcask convert checkpoint.pt step-100 --format dcp
  tensorcask convert model.gguf small.gguf --dtype q8_0 --metadata tokenizer.chat_template=@chat.jinja
  tensorcask convert volume.npy volume.cask --chunks 64,64,64 --compress auto
  tensorcask convert soap.mts carbon.mts --key center_type=6
  tensorcask convert run-1.mts run-2.mts all.mts --join samples --add-dimension run
  tensorcask convert new-rows.npy all-rows.npy --append
  tensorcask convert step-0042.npz run.zarr --append --stack
  tensorcask convert model.npz - --only wte.weight --slice :100 --format npy > rows.npy")]
pub(crate) struct Convert {
    /// The files to read, which are merged; - is standard input
    #[arg(required = true, value_name = "IN")]
    inputs: Vec<PathBuf>,

    /// The file to write, in the format of its extension; a model's folder if it ends in /; - is standard output
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Take only what lies under this path or name prefix, and remove it from the names
    #[arg(long, value_name = "PATH")]
    root: Option<String>,

    #[command(flatten)]
    filter: NameFilter,

    /// Fill in the zeros of sparse tensors, within the expanded_bytes limit
    #[arg(long)]
    dense: bool,

    /// Slice every tensor, as in NumPy: '0:10,::2'
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,

    /// Cast floating and quantized tensors; integers, counters and scales keep their type. q8_0, q5_1, q5_0, q4_1 and
    /// q4_0 quantize. May be repeated: the first glob that matches counts, and a type without one is for the rest
    #[arg(long, value_name = "[GLOB=]TYPE", value_parser = parse_dtype)]
    dtype: Vec<(Option<String>, DType)>,

    /// Allow a cast that overflows, saturates, truncates or flushes most of a tensor to zero
    #[arg(long)]
    lossy: bool,

    /// Replace each match in the names, with $1 or \1 for a group; may be repeated
    #[arg(long, value_name = "REGEX=NEW", value_parser = parse_rename)]
    rename: Vec<(String, String)>,

    /// Leave out the entries of the metadata whose keys match; may be repeated
    #[arg(long, value_name = "KEY")]
    remove_metadata: Vec<String>,

    /// Refuse, instead of warning, when anything would be left out or a pattern matches nothing
    #[arg(long)]
    strict: bool,

    /// Print what would be renamed, cast and dropped, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    joining: Joining,

    #[command(flatten)]
    writing: Writing,

    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
#[command(next_help_heading = "Writing")]
struct Writing {
    /// The format to write, whatever the extension
    #[arg(long)]
    format: Option<Format>,

    /// none, auto, max or lz4; or deflate, gzip, zlib or zstd, which can take a level: zstd:19
    #[arg(long, value_name = "CODEC")]
    compress: Option<Compression>,

    /// Store the tensors of that rank, or of that name or glob, in chunks; none drops the input's; may be repeated
    #[arg(long, value_name = "[NAME=]64,64")]
    chunks: Vec<Chunks>,

    /// Name the axes of the tensors of that rank, or of that name or glob; none drops the input's; may be repeated
    #[arg(long, value_name = "[NAME=]time,x")]
    dim_names: Vec<DimNames>,

    /// little, big or native; only Hpt files can be big-endian
    #[arg(long, value_name = "ORDER")]
    byte_order: Option<ByteOrder>,

    /// Split the output into files of at most this much data: 2GB, 500MiB
    #[arg(long, value_name = "SIZE", value_parser = tensorcask::parse_size, conflicts_with = "append")]
    max_shard_size: Option<u64>,

    /// Set an entry of the metadata, keeping its type; @FILE is that file's text; may be repeated
    #[arg(long, value_name = "KEY[:TYPE]=VALUE")]
    metadata: Vec<Entry>,

    /// Add to OUT: rows to the tensors and lists that it has, and all other names whole
    #[arg(long)]
    append: bool,

    /// Let --append add one step of a time series: each tensor gets a new first axis, and each scalar becomes a series
    #[arg(long, requires = "append")]
    stack: bool,

    /// Let --append overwrite what OUT has under a name that matches; may be repeated
    #[arg(long, value_name = "GLOB", requires = "append")]
    replace: Vec<String>,

    /// Wait until the data is on the disk; the default when a file is replaced or appended to
    #[arg(long, overrides_with = "no_sync")]
    sync: bool,

    /// Do not wait for the disk
    #[arg(long)]
    no_sync: bool,

    /// Write straight to OUT, for mounts that cannot rename; a failure then destroys the old file
    #[arg(long)]
    direct: bool,
}

pub(super) fn parse_rename(text: &str) -> Result<(String, String), String> {
    let (regex, new) = text.rsplit_once('=').ok_or("write it as REGEX=NEW")?;
    let _ = Conversion::new().rename(regex, new).map_err(|error| error.to_string())?;
    Ok((regex.into(), new.into()))
}

fn parse_dtype(text: &str) -> Result<(Option<String>, DType)> {
    // A type such as `=f4` starts with its byte order.
    match text.rsplit_once('=').filter(|(glob, _)| !glob.is_empty()) {
        Some((glob, dtype)) => Ok((Some(glob.into()), dtype.parse()?)),
        None => Ok((None, text.parse()?)),
    }
}

fn print_changes(changes: impl Iterator<Item = Change>, out: &mut Stdout) -> Outcome<()> {
    let (mut renamed, mut cast, mut dropped) = (0, 0, 0);
    for change in changes {
        match change {
            Change::Rename { .. } => renamed += 1,
            Change::Cast { .. } => cast += 1,
            Change::Drop { .. } | Change::DropMetadata { .. } => dropped += 1,
            _ => {}
        }
        out.line(escaped(&change.to_string()))?;
    }
    let [renamed, cast, dropped] = [renamed, cast, dropped].map(text::count);
    out.line(format!("dry run: {renamed} renamed, {cast} cast, {dropped} dropped; nothing was written"))?;
    out.flush()
}

impl Convert {
    fn conversion(&self) -> Result<Conversion> {
        let conversion =
            with(self.filter.conversion().strict(self.strict).dense(self.dense), &self.root, Conversion::root);
        let conversion = with(conversion, &self.slice, |conversion, slice| conversion.slice(&slice.0));
        let conversion = with(conversion, self.dtype.clone(), |conversion, (glob, dtype)| match glob {
            Some(glob) => conversion.dtype_for(glob, dtype),
            None => conversion.dtype(dtype),
        });
        let conversion = with(conversion, &self.remove_metadata, Conversion::remove_metadata).lossy(self.lossy);
        self.rename.iter().try_fold(conversion, |conversion, (regex, new)| conversion.rename(regex, new))
    }

    fn options(&self, bar: &Bar) -> WriteOptions {
        let flags = &self.writing;
        let options = WriteOptions::new().threads(self.reading.threads).direct(flags.direct).progress(bar.callback());
        let options = with(options.stack(flags.stack), flags.replace.clone(), WriteOptions::replace);
        let options = with(options, flags.format, WriteOptions::format);
        let options = with(options, flags.compress, WriteOptions::compression);
        let options = with(options, flags.chunks.clone(), WriteOptions::chunks);
        let options = with(options, flags.dim_names.clone(), WriteOptions::dim_names);
        let options = with(options, flags.byte_order, WriteOptions::byte_order);
        let options = with(options, flags.max_shard_size, WriteOptions::max_shard_size);
        let options = with(options, (flags.sync || flags.no_sync).then_some(flags.sync), WriteOptions::sync);
        with(options, flags.metadata.clone(), |options, entry| entry.add_to(options))
    }

    fn writes_model(&self) -> bool {
        let options = with(WriteOptions::new(), self.writing.format, WriteOptions::format);
        let is_plain_save = !self.writing.append && !is_standard(&self.output);
        is_plain_save && options.is_model_folder(self.inputs.first().map(PathBuf::as_path), &self.output)
    }

    fn misuse(&self, out: &Stdout) -> Option<String> {
        let (flags, is_piped) = (&self.writing, is_standard(&self.output));
        let is_terminal = match self.output.to_str() {
            Some("-" | "/dev/stdout" | "/dev/fd/1") => out.is_terminal(),
            other => other == Some("/dev/tty"),
        };
        let is_known = flags.format.or_else(|| Format::from_path(&self.output)).is_some() || self.writes_model();
        Some(if is_terminal && !self.dry_run {
            "a tensor file is not written to a terminal; redirect the output, or name a file".into()
        } else if is_piped && (flags.append || flags.max_shard_size.is_some()) {
            "--append and --max-shard-size need a file, not standard output".into()
        } else if !(is_known || flags.append && self.output.exists()) {
            format!(
                "the name {:?} says no format; give it an extension such as .npz, or use --format",
                tensorcask::display_name(&self.output)
            )
        } else if self.inputs.iter().filter(|path| is_standard(path)).count() > 1 {
            "standard input can be read only once".into()
        } else if self.dtype.iter().filter(|(glob, _)| glob.is_none()).count() > 1 {
            "only one --dtype can be for all tensors; write the others as GLOB=TYPE".into()
        } else {
            return None;
        })
    }

    pub(crate) fn run(&self, out: &mut Stdout) -> Outcome {
        if let Some(misuse) = self.misuse(out) {
            return Err(Failure::Usage(misuse));
        }
        let inputs =
            || self.inputs.iter().map(|path| self.reading.open_quietly(path, None)).collect::<Result<Vec<_>>>();
        let bar = Bar::new("converting");
        let (conversion, options) =
            (self.selection.add_to(self.joining.add_to(self.conversion()?))?, self.options(&bar));
        let (sender, changes) = mpsc::channel();
        let conversion =
            if self.dry_run { conversion.dry_run(move |change| drop(sender.send(change))) } else { conversion };
        let options = options.limits(self.reading.limits()?);
        let format = self.writing.format.or_else(|| Format::from_path(&self.output));
        let interrupt = (format.is_some_and(Format::is_folder) || self.output.is_dir()).then(Interrupt::catch);
        let options = with(options, interrupt.as_ref().map(Interrupt::flag), |options, is_interrupted| {
            let show = bar.callback();
            options.progress(move |at| if is_interrupted.load(SeqCst) { ControlFlow::Break(()) } else { show(at) })
        });
        let written = if let [source] = &self.inputs[..]
            && self.writes_model()
            && !is_standard(source)
        {
            conversion.save_model(source, &self.output, &self.reading.options(None)?, &options)
        } else if is_standard(&self.output) {
            conversion.write(&inputs()?, out.binary()?, &options)
        } else if self.writing.append {
            conversion.append(&inputs()?, &self.output, &options)
        } else {
            conversion.save(&inputs()?, &self.output, &options)
        };
        let warnings = match written {
            Err(error) if error.kind() == ErrorKind::Cancelled && interrupt.is_some() => return Ok(INTERRUPTED),
            written => written?,
        };
        drop(bar);
        if self.dry_run {
            print_changes(changes.try_iter(), out)?;
        }
        warnings.iter().for_each(|warning| terminal::warning(warning));
        Ok(SUCCESS)
    }
}
