//! Options as `key=value` words, so that new ones need no new function or struct.

use std::str::FromStr;

use tensorcask::{Chunks, Error, Limits, OpenOptions, Result, WriteOptions, parse_size};

use crate::status::invalid;

fn words(text: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
    text.unwrap_or_default().split_whitespace().map(|word| word.split_once('=').unwrap_or((word, "")))
}

fn number<T: FromStr>(key: &str, value: &str) -> Result<T> {
    value.parse().map_err(|_| invalid(format!("the option {key} takes a whole number, not {value:?}")))
}

fn switch(key: &str, value: &str) -> Result<bool> {
    value.parse().map_err(|_| invalid(format!("the option {key} takes true or false, not {value:?}")))
}

fn unknown(key: &str, known: &str) -> Error {
    invalid(format!("unknown option {key:?}; there are {known}"))
}

pub(crate) fn for_opening(text: Option<&str>) -> Result<OpenOptions> {
    const KNOWN: &str = "format, threads, verify, void_as, index_bytes, rank, nesting, nodes and expanded_bytes";
    let (mut options, mut limits) = (OpenOptions::new(), Limits::new());
    for (key, value) in words(text) {
        match key {
            "format" => options = options.format(value.parse()?),
            "threads" => options = options.threads(number(key, value)?),
            "verify" => options = options.verify(switch(key, value)?),
            "void_as" => options = options.void_as(value.parse()?),
            _ if limits.named(key, 0).is_ok() => limits = limits.named(key, parse_size(value)?)?,
            _ => return Err(unknown(key, KNOWN)),
        }
    }
    Ok(options.limits(limits))
}

pub(crate) fn for_writing(text: Option<&str>) -> Result<WriteOptions> {
    const KNOWN: &str =
        "format, compression, chunks, byte_order, threads, sync, direct, max_shard_size, replace, stack and the limits";
    let (mut options, mut limits) = (WriteOptions::new(), Limits::new());
    for (key, value) in words(text) {
        match key {
            "format" => options = options.format(value.parse()?),
            "compression" => options = options.compression(value.parse()?),
            "chunks" => options = options.chunks(value.parse::<Chunks>()?),
            "byte_order" => options = options.byte_order(value.parse()?),
            "threads" => options = options.threads(number(key, value)?),
            "sync" => options = options.sync(switch(key, value)?),
            "direct" => options = options.direct(switch(key, value)?),
            "max_shard_size" => options = options.max_shard_size(parse_size(value)?),
            "stack" => options = options.stack(switch(key, value)?),
            "replace" => options = options.replace(value),
            _ if limits.named(key, 0).is_ok() => limits = limits.named(key, parse_size(value)?)?,
            _ => return Err(unknown(key, KNOWN)),
        }
    }
    Ok(options.limits(limits))
}
