//! Training data in WebDataset shards: tar files in which adjacent members named `key.field` make up a [`Sample`].
//!
//! [`Shards`] streams samples, [`Dataset`] gives them by number, and [`ShardWriter`] writes them.
//!
//! ```
//! use tensorcask::{Tensor, dataset::{Sample, ShardWriter, Shards}};
//!
//! # let folder = tempfile::tempdir()?;
//! # let at = |name: &str| folder.path().join(name).display().to_string();
//! let mut writer = ShardWriter::new(at("train-%03d.tar"))?.max_samples(50);
//! for n in 0..100 {
//!     let x = Tensor::from_vec(vec![n as f32; 3], &[3])?;
//!     writer.write(&Sample::new(format!("{n:04}")).with("x.npy", x).with("cls", n % 10))?;
//! }
//! writer.finish()?;
//!
//! let mut samples = Shards::new([at("train-{000..001}.tar")])?.shuffle(1000).epoch(1).samples();
//! while let Some(batch) = samples.next_batch(20)? {
//!     assert_eq!(batch.tensor("x.npy")?.shape(), [20, 3]);
//!     assert_eq!(batch.tensor("cls")?.shape(), [20]);
//! }
//! # Ok::<(), tensorcask::Error>(())
//! ```

mod adjacency;
mod batch;
mod decode;
mod indexed;
mod lookahead;
mod pattern;
mod reader;
mod rows;
mod sample;
mod samples;
mod shard;
mod shards;
mod share;
mod shuffle;
mod writer;

pub use batch::Batch;
pub use indexed::Dataset;
pub use pattern::{expand_pattern, is_tensor_file};
pub use sample::Sample;
pub use samples::Samples;
pub use shards::Shards;
pub use share::Share;
pub use shuffle::Permutation;
pub use writer::ShardWriter;
