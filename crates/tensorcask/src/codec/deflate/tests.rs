use std::io::{ErrorKind, Read};

use fastrand::Rng;
use flate2::{Decompress, FlushDecompress};

use super::alphabet::{MAX_MATCH, MIN_MATCH, WINDOW, distance_span, distance_symbol, length_index, length_span};
use super::*;

const KINDS: usize = 10;

fn weight(rng: &mut Rng) -> f32 {
    (rng.f32() + rng.f32() + rng.f32() - 1.5) * 0.037
}

fn sample(rng: &mut Rng, kind: usize, len: usize) -> Vec<u8> {
    let mut raw = Vec::new();
    while raw.len() < len {
        match kind {
            0 => raw.extend(weight(rng).to_le_bytes()),
            1 => raw.extend(&weight(rng).to_le_bytes()[2..]),
            2 => raw.extend((weight(rng).to_bits() & !0x1FFF).to_le_bytes()),
            3 => raw.extend((raw.len() as u32 / 4).to_le_bytes()),
            4 => raw.push(rng.u8(..)),
            5 => raw.push(u8::from(rng.u8(..10) == 0)),
            // Codes of one width, on which lanes never fall into step.
            6 => raw.push(rng.u8(..127)),
            // Counts that halve from one value to the next, which make the longest codes.
            7 => raw.push(rng.u32(..).trailing_zeros() as u8 * 8 + rng.u8(..8)),
            // Weights with a few repeats of every length and distance.
            8 if raw.len() > 9 && rng.u8(..100) == 0 => {
                let farthest = raw.len().min(1 << rng.u32(..16));
                let distance = rng.usize(1..=farthest);
                (0..rng.usize(3..300)).for_each(|_| raw.push(raw[raw.len() - distance]));
            }
            8 => raw.extend(weight(rng).to_le_bytes()),
            _ => {
                let (kind, len) = (rng.usize(..KINDS - 1), rng.usize(..20_000));
                raw.extend(sample(rng, kind, len));
                raw.resize(raw.len() + rng.usize(..2000), 0);
            }
        }
    }
    raw.truncate(len);
    raw
}

fn compressed(raw: &[u8], level: Option<u32>, last: bool) -> Vec<u8> {
    let mut out = Vec::new();
    compress_chunk(raw, level, last, &mut out);
    out
}

/// What zlib-rs makes of a whole stream of at most `limit` bytes.
fn oracle(stream: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut raw = Vec::with_capacity(limit + 1);
    let status = Decompress::new(false).decompress_vec(stream, &mut raw, FlushDecompress::Finish);
    matches!(status, Ok(Status::StreamEnd)).then_some(raw)
}

fn chunk(stored: &[u8], len: usize) -> io::Result<Vec<u8>> {
    let mut raw = vec![0xAA; len];
    inflate_chunk(stored, &mut raw).map(|()| raw)
}

fn streamed(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut raw = Vec::new();
    Inflater::new(reader).read_to_end(&mut raw).map(|_| raw)
}

/// Gives a few bytes at a time, and is sometimes interrupted.
struct Trickle<'a>(&'a [u8], Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.1.u8(..8) == 0 {
            return Err(ErrorKind::Interrupted.into());
        }
        let max_len = out.len().min(1 << self.1.u32(..13));
        self.0.read(&mut out[..max_len])
    }
}

#[test]
fn every_length_and_distance_lies_in_its_symbols_span() {
    for len in MIN_MATCH..=MAX_MATCH {
        let span = length_span(length_index(len as u16));
        assert!(len as u32 - span.base < 1 << span.extra, "{len}");
    }
    for distance in 1..=WINDOW {
        let span = distance_span(distance_symbol(distance as u16));
        assert!(distance as u32 - span.base < 1 << span.extra, "{distance}");
    }
}

#[test]
fn limited_codes_are_complete() {
    let mut rng = Rng::with_seed(1);
    for used in (0..288).step_by(7).chain([1, 2, 288]) {
        let counts: [u32; 288] = std::array::from_fn(|symbol| u32::from(symbol < used) << rng.u32(..20));
        let limit = rng.usize(9..=15);
        let lengths = huffman::lengths(&counts, limit);
        assert!(lengths[..used].iter().all(|&length| (1..=limit).contains(&length.into())));
        assert_eq!(lengths.iter().filter(|&&length| length > 0).map(|length| 1 << (15 - length)).sum::<u32>(), 1 << 15);
    }
}

#[test]
fn pieces_inflate_alone_and_joined() {
    let mut rng = Rng::with_seed(2);
    for round in 0..3 * KINDS {
        let (mut stream, mut all) = (Vec::new(), Vec::new());
        for piece in 0..4 {
            let max_len = 1 << rng.u32(..17);
            let len = rng.usize(..max_len);
            let raw = sample(&mut rng, round % KINDS, len);
            let level = (rng.u8(..4) == 0).then(|| rng.u32(..=9));
            let start = stream.len();
            compress_chunk(&raw, level, piece == 3, &mut stream);
            assert!(stream[start..] == compressed(&raw, level, piece == 3));
            assert!(piece == 3 || stream[start..].ends_with(&[0, 0, 0xFF, 0xFF, 0, 0, 0, 0xFF, 0xFF]));
            assert!(chunk(&stream[start..], len).unwrap() == raw, "round {round}");
            all.extend(raw);
        }
        assert!(oracle(&stream, all.len()).unwrap() == all, "round {round}");
        assert!(streamed(Trickle(&stream, rng.fork())).unwrap() == all, "round {round}");
    }
}

#[test]
fn the_smallest_pieces_round_trip() {
    for (len, level) in (0..20).flat_map(|len| [None, Some(0), Some(6)].map(|level| (len, level))) {
        let raw = vec![7; len];
        assert_eq!(oracle(&compressed(&raw, level, true), len).unwrap(), raw);
        assert_eq!(chunk(&compressed(&raw, level, true), len).unwrap(), raw);
        assert_eq!(chunk(&compressed(&raw, level, false), len).unwrap(), raw);
    }
}

#[test]
fn a_piece_of_several_parts_round_trips() {
    let mut rng = Rng::with_seed(3);
    let raw = [sample(&mut rng, 4, 200_000), sample(&mut rng, 0, 850_000), vec![0; 100_000]].concat();
    let stream = compressed(&raw, None, true);
    assert!(oracle(&stream, raw.len()).unwrap() == raw);
    assert!(streamed(&stream[..]).unwrap() == raw);
}

#[test]
fn foreign_streams_inflate() {
    let mut rng = Rng::with_seed(4);
    for kind in 0..KINDS {
        let raw = sample(&mut rng, kind, 200_000);
        for level in [6, kind as u32] {
            let stream = compressed(&raw, Some(level), true);
            assert!(chunk(&stream, raw.len()).unwrap() == raw, "kind {kind}, level {level}");
            assert!(streamed(&stream[..]).unwrap() == raw, "kind {kind}, level {level}");
        }
    }
}

#[test]
fn the_default_is_about_as_small_as_level_6() {
    let mut rng = Rng::with_seed(5);
    for kind in 0..KINDS {
        let raw = sample(&mut rng, kind, 100_000);
        let (ours, zlib) = (compressed(&raw, None, true).len(), compressed(&raw, Some(6), true).len());
        assert!(ours * 100 <= zlib * 102, "kind {kind}: {ours} against {zlib}");
    }
}

#[test]
fn the_search_is_thorough_again_when_the_data_changes() {
    let mut rng = Rng::with_seed(11);
    let raw = [sample(&mut rng, 2, 100_000), sample(&mut rng, 3, 100_000)].concat();
    let stream = compressed(&raw, None, true);
    assert!(oracle(&stream, raw.len()).unwrap() == raw);
    let apart: usize = raw.chunks(100_000).map(|half| compressed(half, None, true).len()).sum();
    assert!(stream.len() * 100 < apart * 106, "{} against {apart}", stream.len());
}

#[test]
fn the_probe_tells_weights_from_repeated_rows() {
    let pays = |raw: &[u8]| {
        let counts = block::histogram(raw);
        probe::matches_may_pay(raw, &counts, probe::entropy(&counts))
    };
    let mut raw = sample(&mut Rng::with_seed(6), 0, 256 * 1024);
    assert!(!pays(&raw));
    raw.copy_within(100_000..106_000, 130_000);
    assert!(pays(&raw));
}

#[test]
fn a_wrong_size_is_damage() {
    let raw = sample(&mut Rng::with_seed(7), 8, 20_000);
    for (level, last) in [(None, true), (None, false), (Some(0), true), (Some(6), false)] {
        let stored = compressed(&raw, level, last);
        for (len, text) in [(0, "more than the 0"), (19_999, "more than the 19999"), (20_001, "20000 bytes where")] {
            let error = chunk(&stored, len).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData);
            assert!(error.to_string().contains(text), "{error}");
        }
    }
}

#[test]
fn a_cut_stream_says_so() {
    let mut rng = Rng::with_seed(8);
    for (kind, level) in [(0, None), (8, Some(6)), (2, None), (4, Some(0)), (3, Some(1))] {
        let raw = sample(&mut rng, kind, 6000);
        let stream = compressed(&raw, level, true);
        for len in (0..60).chain((60..stream.len()).step_by(397)).chain(stream.len() - 8..stream.len()) {
            assert_eq!(chunk(&stream[..len], raw.len()).unwrap_err().kind(), ErrorKind::UnexpectedEof);
            assert_eq!(streamed(&stream[..len]).unwrap_err().kind(), ErrorKind::UnexpectedEof);
        }
    }
}

#[test]
fn flipped_bits_are_judged_as_zlib_judges_them() {
    let mut rng = Rng::with_seed(9);
    let (mut accepted, mut refused) = (0, 0);
    for kind in 0..KINDS {
        let raw = sample(&mut rng, kind, 5000);
        for level in [None, Some(1), Some(6)] {
            let sound = compressed(&raw, level, true);
            for _ in 0..30 {
                let mut stream = sound.clone();
                let reach = if rng.bool() { stream.len().min(60) } else { stream.len() };
                stream[rng.usize(..reach)] ^= 1 << rng.u8(..8);
                let expected = oracle(&stream, 1 << 21);
                assert!(streamed(&stream[..]).ok() == expected, "kind {kind}");
                assert!(chunk(&stream, expected.as_ref().unwrap_or(&raw).len()).ok() == expected, "kind {kind}");
                *if expected.is_some() { &mut accepted } else { &mut refused } += 1;
            }
        }
    }
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
fn an_error_stays() {
    // A fixed block of one literal, then a match of distance 2.
    let mut inflater = Inflater::new(&[0x4B, 0x04, 0x42, 0x00][..]);
    let mut out = [0; 8];
    assert_eq!((inflater.read(&mut out).unwrap(), out[0]), (1, b'a'));
    for _ in 0..2 {
        assert!(inflater.read(&mut out).unwrap_err().to_string().contains("reaches before its start"));
    }
}

#[test]
fn a_look_at_the_start_reads_little() {
    let raw = sample(&mut Rng::with_seed(10), 0, 50_000);
    let stream = compressed(&raw, Some(6), true);
    let (mut rest, mut start) = (&stream[..], [0; 200]);
    Inflater::new(&mut rest).read_exact(&mut start).unwrap();
    assert_eq!((&start[..], stream.len() - rest.len()), (&raw[..200], 4096));
}

#[test]
fn planes_of_any_kind_round_trip_and_are_about_as_small_as_with_a_search() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..12 {
        let (count, len) = (rng.usize(1..5), rng.usize(10_000..40_000));
        let mut raw = Vec::new();
        for plane in 1..=count {
            let (highest, max_run, period) =
                (rng.u8(..), [1, 9, 700][rng.usize(..3)], [997, usize::MAX][rng.usize(..2)]);
            while raw.len() < plane * len {
                let byte = raw.len().checked_sub(period).map_or_else(|| rng.u8(..=highest), |before| raw[before]);
                raw.extend(std::iter::repeat_n(byte, if period == 997 { 1 } else { rng.usize(1..=max_run) }));
            }
            raw.truncate(plane * len);
        }
        let (mut stored, mut searched, mut back) = (Vec::new(), Vec::new(), Vec::new());
        compress_planes(&raw, count, &mut stored);
        compress_chunk(&raw, Some(4), true, &mut searched);
        io::Read::read_to_end(&mut flate2::read::DeflateDecoder::new(&stored[..]), &mut back).unwrap();
        assert!(back == raw);
        // No match reaches into the plane before, so each pays for the first period.
        assert!(stored.len() <= searched.len() * 21 / 20 + 997 * count, "{} and {}", stored.len(), searched.len());
    }
}
