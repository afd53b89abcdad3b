//! Decodes a block that is nearly all literals at several places at once.
//!
//! A code starts where the last one ends, so a plain decoder mostly waits for its table. But a Huffman decoder that
//! starts at a wrong bit soon falls into step with the right one. So several lanes start at guessed places and decode
//! side by side. A lane's work is used only from a position that the true decoder has reached too, and from there on
//! the two cannot differ: a bad guess costs time and never changes the result.

use std::io;

use super::alphabet::{END_OF_BLOCK, MAX_CODE_BITS, Match, bits_at};
use super::symbols::{Codes, Cursor, MainTable, Stop, Symbol};
use super::table::Entry;

const LANES: usize = 4;
/// How many short codes one load of the input holds.
const GROUP: usize = 5;
/// How many groups a lane decodes in a round, at most.
const GROUPS: usize = 1024;
/// Lanes closer than this many bits spend more time on falling into step than they save.
const MIN_SPACING: usize = 2048;
/// A lane that is not in step after so many symbols is given up.
const TRIAL_SLOTS: usize = 1024;

/// One byte for each symbol of each lane: a literal, or a blank where a match stands.
type Slots = [[[u8; GROUP]; GROUPS]; LANES];

/// The mean width of a block's codes in sixteenths of a bit, if lanes suit the block. A code's length tells its share.
pub(super) fn mean_width(main_lengths: &[u8]) -> Option<usize> {
    const WHOLE: usize = 1 << MAX_CODE_BITS;
    let (mut share, mut width) = (0, 0);
    for &length in &main_lengths[..END_OF_BLOCK] {
        let length = usize::from(length);
        let part = if (1..=MainTable::BITS).contains(&length) { WHOLE >> length } else { 0 };
        share += part;
        width += part * length;
    }
    (share >= WHOLE - WHOLE / 24).then(|| 16 * width / share)
}

#[derive(Default)]
struct Lane {
    start: usize,
    /// The lane's end and its number of symbols, once it has stopped.
    stopped: Option<(usize, usize)>,
    /// Each starts at the index of its slot.
    matches: Vec<Match>,
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: [Lane; LANES],
    slots: Option<Box<Slots>>,
}

impl Lanes {
    /// How many bits apart the lanes should start, if a round is worth while. The block is thought to end in `expected`.
    pub(super) fn spacing(cursor: &Cursor, mean_width: usize, expected: usize) -> Option<usize> {
        let symbols = (GROUP * GROUPS * LANES).min(cursor.room()) * 7 / 8;
        let round = symbols * mean_width / 16;
        let left = expected.min(cursor.bits_left());
        // Whole bytes, so that codes of one width, which never fall into step, start in step in the usual case of 8.
        let spacing = left / left.div_ceil(round.max(1)).max(1) / LANES / 8 * 8;
        (spacing >= MIN_SPACING).then_some(spacing)
    }

    /// Decodes one symbol at least and about `LANES * spacing` bits at best, or says what stopped it.
    pub(super) fn round(&mut self, codes: &Codes, cursor: &mut Cursor, spacing: usize) -> io::Result<Option<Stop>> {
        let slots = self.slots.get_or_insert_with(|| Box::new([[[0; GROUP]; GROUPS]; LANES]));
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            lane.start = cursor.bit + index * spacing;
            lane.stopped = None;
            lane.matches.clear();
        }
        explore(codes, cursor.input, &mut self.lanes, slots);
        for (lane, slots) in self.lanes.iter().zip(slots.iter()) {
            if let Some(stop) = lane.join(codes, cursor, slots.as_flattened())? {
                return Ok(Some(stop));
            }
        }
        // Whatever was not joined is passed the plain way, so that no stream can have it explored again and again.
        codes.decode_until(cursor, self.lanes[LANES - 1].start)
    }
}

/// Runs all lanes until the first has come to where the second started, or can go no further.
fn explore(codes: &Codes, input: &[u8], lanes: &mut [Lane; LANES], slots: &mut Slots) {
    let mut positions = lanes.each_ref().map(|lane| lane.start);
    let goal = lanes[1].start;
    let mut group = 0;
    while group < GROUPS && positions[0] < goal && lanes[0].stopped.is_none() {
        let done;
        (group, done) = literal_groups(&codes.main, input, &mut positions, slots, group, goal);
        if let Some(done) = done {
            for index in (0..LANES).filter(|&index| !done[index]) {
                lanes[index].careful_group(codes, input, &mut positions[index], &mut slots[index][group], group);
            }
            group += 1;
        }
    }
    for (lane, position) in lanes.iter_mut().zip(positions) {
        lane.stopped.get_or_insert((position, group * GROUP));
    }
}

/// The hot loop: decodes groups of short literals, and returns the group it came to. If a lane met anything else there,
/// it also says which lanes have done that group. The others are still at its start.
#[inline(never)]
fn literal_groups(
    table: &MainTable,
    input: &[u8],
    positions: &mut [usize; LANES],
    slots: &mut Slots,
    mut group: usize,
    goal: usize,
) -> (usize, Option<[bool; LANES]>) {
    while group < GROUPS && positions[0] < goal {
        let mut bits = [0; LANES];
        for (bits, at) in bits.iter_mut().zip(*positions) {
            let Some(word) = input.get(at / 8..at / 8 + 8).and_then(<[u8]>::first_chunk) else {
                return (group, Some([false; LANES]));
            };
            *bits = u64::from_le_bytes(*word) >> (at % 8);
        }
        let mut sums = [Entry(0); LANES];
        #[expect(clippy::needless_range_loop, reason = "the lanes must take turns, symbol by symbol")]
        for slot in 0..GROUP {
            for lane in 0..LANES {
                let entry = table.lookup(bits[lane]);
                slots[lane][group][slot] = entry.base() as u8;
                bits[lane] >>= entry.width();
                sums[lane].0 += entry.0;
            }
        }
        if !Entry(sums.iter().fold(0, |all, sum| all | sum.0)).is_literal() {
            for (at, sum) in positions.iter_mut().zip(sums).filter(|(_, sum)| sum.is_literal()) {
                *at += sum.width() as usize;
            }
            return (group, Some(sums.map(Entry::is_literal)));
        }
        for (at, sum) in positions.iter_mut().zip(sums) {
            *at += sum.width() as usize;
        }
        group += 1;
    }
    (group, None)
}

impl Lane {
    /// Decodes one group of any symbols. A lane that cannot go on starts over, only to keep pace with the others.
    #[inline]
    fn careful_group(&mut self, codes: &Codes, input: &[u8], at: &mut usize, slots: &mut [u8; GROUP], group: usize) {
        for (index, slot) in (group * GROUP..).zip(slots) {
            let (symbol, width) = codes.symbol(bits_at(input, *at));
            let whole = (*at + width).div_ceil(8) <= input.len();
            match symbol {
                Symbol::Literal(byte) if whole => *slot = byte,
                Symbol::Match { len, distance } if whole => {
                    if self.stopped.is_none() {
                        self.matches.push(Match { start: index as u32, len: len as u16, distance: distance as u16 });
                    }
                }
                _ => {
                    self.stopped.get_or_insert((*at, index));
                    *at = self.start;
                    return;
                }
            }
            *at += width;
        }
    }

    /// Takes the cursor to a position that this lane passed too, and from there to the lane's end.
    fn join(&self, codes: &Codes, cursor: &mut Cursor, slots: &[u8]) -> io::Result<Option<Stop>> {
        let Some((end, count)) = self.stopped else { return Ok(None) };
        if let Some(stop) = codes.decode_until(cursor, self.start)? {
            return Ok(Some(stop));
        }
        let (mut replay, mut slot) = (self.start, 0);
        while replay != cursor.bit {
            if slot == count.min(TRIAL_SLOTS) {
                return Ok(None);
            } else if replay < cursor.bit {
                replay += codes.symbol(bits_at(cursor.input, replay)).1;
                slot += 1;
            } else if let Some(stop) = codes.step(cursor)? {
                return Ok(Some(stop));
            }
        }

        let matches = &self.matches[self.matches.partition_point(|found| (found.start as usize) < slot)..];
        if count - slot + matches.iter().map(|found| usize::from(found.len) - 1).sum::<usize>() > cursor.room() {
            return Ok(None);
        }
        let filled = cursor.filled;
        for found in matches {
            cursor.append(&slots[slot..found.start as usize]);
            // After a fault the cursor must still be at a symbol's start, in both buffers.
            cursor.repeat(found.len.into(), found.distance.into()).inspect_err(|_| cursor.filled = filled)?;
            slot = found.start as usize + 1;
        }
        cursor.append(&slots[slot..count]);
        cursor.bit = end;
        Ok(None)
    }
}
