//! Adds members to a zip file, such that every reader finds the old members or all of them, whenever the writer stops.
//!
//! A zip file must end in its directory, so new members can only go into *room* that was left before that. When there
//! is none, the file is copied, and gets some. `docs/formats/numpy.md` describes the layout and the steps.

use std::{cell::Cell, io, ops::Range};

use super::{LOCAL_HEADER, Zip, ZipWriter, number, write};
use crate::{
    error::{Error, Result},
    limits::Limits,
    parallel::Job,
    storage::{Medium, Output, Pass, Region, switch_header},
};

/// Neither a kill nor a disk tears a write within so many bytes.
const SECTOR: u64 = 512;
/// A cut zeroes the rest of its block, perhaps before the new size is on the disk. No file system has larger ones.
const BLOCK: u64 = 64 << 10;
/// An entry of the directory starts with these bytes, and so does the end record that it replaces.
const PK: u64 = 2;
/// Readers that go from member to member stop at this.
const STOP: [u8; 4] = [0; 4];
/// The room ends in these bytes and the size that it was made with. Other gaps are left alone.
const MARK: &[u8; 8] = b"zip room";
const MARK_LEN: u64 = 16;
/// The room is no more than this part of what the members take.
const SHARE: u64 = 8;

/// Writes the new members.
pub(crate) type Members<'a> = &'a dyn Fn(&mut ZipWriter, &mut Output<'_>) -> Result<()>;

/// All of a zip file that comes after its members.
pub(crate) struct Tail {
    /// The room lies between this and the directory.
    members_end: u64,
    room_size: u64,
    /// Its entries, without the end record.
    directory: Range<u64>,
    count: u64,
}

fn len_of(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// The last place for an end record, after one write that replaces the one at `offset`.
fn reach_from(offset: u64) -> u64 {
    (offset + PK + 1).next_multiple_of(SECTOR) - PK
}

fn mark(room_size: u64) -> Vec<u8> {
    [*MARK, room_size.to_le_bytes()].concat()
}

/// The room, which refuses what does not fit, and holds back the signature of the first new member.
struct Room<'a> {
    medium: &'a dyn Medium,
    place: Range<u64>,
    is_full: Cell<bool>,
}

impl Medium for Room<'_> {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset + bytes.len() as u64 > self.place.end {
            self.is_full.set(true);
            return Err(io::ErrorKind::StorageFull.into());
        }
        let held = if offset == self.place.start { STOP.len().min(bytes.len()) } else { 0 };
        self.medium.write_at(offset + held as u64, &bytes[held..])
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.medium.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.medium.sync()
    }
}

/// The one step that puts a new directory in force.
enum Switch {
    /// New entries take the place of the end record, by one write within a sector.
    Overwrite { at: u64, old: Vec<u8>, new: Vec<u8> },
    /// The file is cut after a whole new directory, which lies in the room.
    Cut { len: u64 },
}

impl Tail {
    pub(crate) fn of(zip: &Zip) -> Result<Self> {
        let (directory, count) = (zip.directory(), zip.entries.len() as u64);
        let len = directory.start.min(MARK_LEN);
        let before = zip.file.read(directory.start - len, len as usize)?;
        let (members_end, room_size) = match before.strip_prefix(MARK) {
            Some(size) => (zip.members_end()?.unwrap_or(directory.start), number(size)),
            None => (directory.start, 0),
        };
        Ok(Self { members_end, room_size, directory, count })
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// Holds the directory to the limits, as reading it would.
    pub(crate) fn check(&self, limits: &Limits) -> Result<()> {
        limits.check_index(len_of(&self.directory))?;
        limits.check_nodes(self.count)
    }

    /// How many bytes of members still fit.
    pub(crate) fn free(&self) -> u64 {
        (self.directory.start - self.members_end).saturating_sub(STOP.len() as u64 + MARK_LEN)
    }

    fn end_record(&self) -> Vec<u8> {
        write::end_record(self.count, &self.directory)
    }

    /// Whether the new `entries` can take the place of the end record. That of zip64 is too long to cross a sector.
    fn can_overwrite(&self, entries: &ZipWriter) -> bool {
        let Range { start, end } = self.directory;
        let new_end = end + entries.directory().len() as u64;
        new_end <= reach_from(end) && !write::needs_zip64(self.count + entries.count(), &(start..new_end))
    }

    /// Writes the members of `old` to `output` as they are, checksums and all, then the new ones, room and a directory.
    pub(crate) fn copy(&self, old: &Region, members: Members<'_>, output: &mut Output<'_>, job: &Job) -> Result<()> {
        let pass = Pass { whole: true, verify: true, job };
        output.reserve(self.members_end);
        old.part(0, self.members_end)?.for_each_piece(pass, |piece| output.write(piece))?;
        let mut entries = ZipWriter::default();
        members(&mut entries, output)?;
        let (count, end) = (self.count + entries.count(), output.position());
        let len = len_of(&self.directory) + entries.directory().len() as u64;

        // Room starts at what another append like this one takes, and doubles with each copy.
        let is_cut = entries.directory().len() as u64 > SECTOR || write::needs_zip64(count, &(end..end + len));
        let needed = end - self.members_end + if is_cut { len + BLOCK + 2 * SECTOR } else { SECTOR };
        let room_size = self.room_size.saturating_mul(2).max(needed).min(end / SHARE);
        if room_size >= needed {
            let start = reach_from(end + room_size + len) - len;
            output.skip(start - MARK_LEN - end)?;
            output.write(&mark(room_size))?;
        }
        let start = output.position();
        old.part(self.directory.start, len_of(&self.directory))?.for_each_piece(pass, |piece| output.write(piece))?;
        output.write(entries.directory())?;
        output.write(&write::end_record(count, &(start..start + len)))
    }

    /// Adds members to `file` in place, and returns its new tail. `None`, with no change to what readers find, if they
    /// do not fit.
    pub(crate) fn add(
        &self,
        (medium, file): (&dyn Medium, &Region),
        members: Members<'_>,
        syncs: bool,
        job: &Job,
    ) -> Result<Option<Self>> {
        let record = self.end_record();
        let old_len = self.directory.end + record.len() as u64;
        if self.free() == 0 || old_len > file.len() || file.read(self.directory.end, record.len())? != record {
            return Ok(None);
        }
        let sync = || if syncs { medium.sync() } else { Ok(()) };
        let prepare = || -> Result<Option<(Self, Switch)>> {
            // An append that did not finish may have left something in both places.
            medium.write_at(self.members_end, &STOP)?;
            if file.len() > old_len {
                medium.set_len(old_len)?;
            }
            let Some((entries, members_end)) = self.write_members(medium, members)? else { return Ok(None) };
            let prepared = match self.can_overwrite(&entries) {
                true => Some(self.prepare_overwrite(medium, entries, members_end)?),
                false => self.prepare_cut((medium, file), &entries, members_end)?,
            };
            if prepared.is_some() {
                job.finish()?;
                medium.write_at(self.members_end, LOCAL_HEADER)?;
                sync()?;
            }
            Ok(prepared)
        };
        // Only tidying: the old directory is still in force.
        let tidy = |_: &Error| drop((medium.write_at(self.members_end, &STOP), medium.set_len(old_len)));
        let Some((tail, switch)) = prepare().inspect_err(tidy)? else { return Ok(None) };
        match switch {
            Switch::Overwrite { at, old, new } => {
                switch_header(|bytes| medium.write_at(at, bytes), sync, &old, &new)?;
            }
            Switch::Cut { len } => {
                medium.set_len(len)?;
                sync()
                    .map_err(|error| Error::from(error).context("the change was made, but may not be on the disk"))?;
            }
        }
        Ok(Some(tail))
    }

    /// Returns their entries and their end, if they fit.
    fn write_members(&self, medium: &dyn Medium, members: Members<'_>) -> Result<Option<(ZipWriter, u64)>> {
        let room = Room { medium, place: self.members_end..self.directory.start - MARK_LEN, is_full: Cell::new(false) };
        let (mut entries, mut output) = (ZipWriter::default(), Output::medium(&room, self.members_end));
        let written =
            members(&mut entries, &mut output).and_then(|()| output.write(&STOP)).and_then(|()| output.flush());
        if room.is_full.get() {
            return Ok(None);
        }
        written.map(|()| Some((entries, output.position() - STOP.len() as u64)))
    }

    /// The new end record must start within the sector. Its rest may lie in the next, where it is written ahead.
    fn prepare_overwrite(
        &self,
        medium: &dyn Medium,
        mut entries: ZipWriter,
        members_end: u64,
    ) -> Result<(Self, Switch)> {
        let (Range { start, end }, len) = (self.directory.clone(), entries.directory().len() as u64);
        let left = reach_from(end) - (end + len);
        if left < 2 * len {
            // The next append might not fit, so it gets a sector of its own.
            entries.pad_directory(left as usize);
        }
        let directory = start..end + entries.directory().len() as u64;
        let tail = Self { members_end, directory, count: self.count + entries.count(), ..*self };

        let (at, sector_end) = (end + PK, reach_from(end) + PK);
        let mut new = [&entries.directory()[PK as usize..], &tail.end_record()].concat();
        medium.set_len(at + new.len() as u64)?;
        let ahead = new.split_off(new.len().min((sector_end - at) as usize));
        if !ahead.is_empty() {
            medium.write_at(sector_end, &ahead)?;
        }
        let mut old = self.end_record().split_off(PK as usize);
        old.resize(new.len(), 0);
        Ok((tail, Switch::Overwrite { at, old, new }))
    }

    /// `None` if the room cannot hold a whole directory before the block in which the old one starts.
    fn prepare_cut(
        &self,
        (medium, file): (&dyn Medium, &Region),
        entries: &ZipWriter,
        members_end: u64,
    ) -> Result<Option<(Self, Switch)>> {
        let len = len_of(&self.directory) + entries.directory().len() as u64;
        let block_start = (self.directory.start - MARK_LEN) / BLOCK * BLOCK;
        let end = reach_from(block_start.saturating_sub(write::MAX_END_RECORD)).saturating_sub(SECTOR);
        if members_end + STOP.len() as u64 + MARK_LEN + len > end {
            return Ok(None);
        }
        let tail = Self { members_end, directory: end - len..end, count: self.count + entries.count(), ..*self };
        let mut output = Output::medium(medium, tail.directory.start - MARK_LEN);
        output.write(&mark(self.room_size))?;
        output.write(&file.read(self.directory.start, len_of(&self.directory) as usize)?)?;
        output.write(entries.directory())?;
        output.write(&tail.end_record())?;
        output.flush()?;
        Ok(Some((tail, Switch::Cut { len: output.position() })))
    }
}
