//! Cutting arrays that share a first axis into samples.

use super::{Sample, ShardWriter};
use crate::{
    buffer::{Buffer, memory_size},
    engine::LazyTensor,
    error::{Result, bail},
    formats::tar::{Coding, without_gzip},
    layout::Layout,
    storage::{Pass, Region},
};

/// About this much of all arrays together is in memory at a time.
const BLOCK_BYTES: u64 = 32 << 20;
const KEY_DIGITS: usize = 9;

/// The field for an array's rows: `x.npy` for `x`. A name that is `cls` or ends in `.cls` or `.npy` stays.
fn field_for(name: &str) -> String {
    let name = name.replace('/', ".").to_lowercase();
    let inner = without_gzip(&name).0;
    if Coding::of(inner) == Coding::Array || inner.rsplit('.').next() == Some("cls") { name } else { name + ".npy" }
}

impl ShardWriter {
    /// Writes a sample for each row of arrays that share their first axis, in bounded memory. Its key is its number
    /// among all that this writer has written, in nine digits. The array `x` gives the field `x.npy`, and integers
    /// named `cls` or `….cls` are stored as text. The arrays' checksums are checked after the last row.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless all are arrays with one first axis, or if a [write](crate#errors) fails.
    ///
    /// # Examples
    ///
    /// ```
    /// use tensorcask::{Tensor, dataset::ShardWriter};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let mut writer = ShardWriter::new("train.tar")?;
    /// writer.write_rows(&[("x".into(), Tensor::from_vec(vec![0f32; 15], &[5, 3])?.into())])?;
    /// assert_eq!(writer.finish()?, [("train.tar".into(), 5)]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn write_rows(&mut self, arrays: &[(String, LazyTensor)]) -> Result<()> {
        let Some((first_name, first)) = arrays.first() else { bail!(InvalidArgument, "there are no arrays to cut") };
        let rows = first.shape().first().copied().unwrap_or(0);
        let job =
            self.options.workers.job(arrays.iter().fold(0u64, |sum, (_, array)| sum.saturating_add(array.byte_len())));
        let mut columns = Vec::new();
        for (name, array) in arrays {
            let Some((&len, inner)) = array.shape().split_first() else {
                bail!(InvalidArgument, "{name:?} has no axes, and so no rows; exclude it");
            };
            if len != rows {
                bail!(InvalidArgument, "{name:?} has {len} rows, but {first_name:?} has {rows}; exclude one of them");
            }
            let layout = Layout::row_major(inner)?;
            let row = array.dtype().size_of(layout.count() as u64)?;
            let reader = array.row_major_bytes().reader(Pass { whole: true, verify: true, job: &job })?;
            columns.push((field_for(name), array.dtype(), layout, row, reader));
        }
        let row_of_all = columns.iter().fold(0u64, |sum, column| sum.saturating_add(column.3));
        let block = (BLOCK_BYTES / row_of_all.max(1)).max(1) as usize;
        for start in (0..rows).step_by(block) {
            let len = block.min(rows - start) as u64;
            let mut blocks = Vec::new();
            for (.., row, reader) in &columns {
                let mut buffer = Buffer::zeroed(memory_size(len * row)?)?;
                reader.read(start as u64 * row, buffer.fresh_mut())?;
                blocks.push(Region::of_buffer(buffer));
            }
            for at in 0..len {
                let mut sample = Sample::new(format!("{:0KEY_DIGITS$}", self.count));
                for ((field, dtype, layout, row, _), block) in columns.iter().zip(&blocks) {
                    let tensor = LazyTensor::dense(block, at * row, (*dtype).clone(), layout.clone())?;
                    sample.fields.push((field.clone(), tensor.into()));
                }
                self.write_in(&sample, &job)?;
                job.advance(row_of_all)?;
            }
        }
        columns.iter().try_for_each(|(.., reader)| reader.finish(&job))?;
        job.finish()
    }
}
