//! Writes a matrix a batch at a time, then adds one more batch to the finished file.
//!
//! `cargo run --example stream_rows -- features.npy`

use tensorcask::{Tensor, Value, WriteOptions};

fn batch(number: usize) -> tensorcask::Result<Tensor> {
    Tensor::from_vec(vec![number as f32; 256 * 64], &[256, 64])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of the file to write")?;
    let mut writer = WriteOptions::new().create(&path)?;
    for number in 0..10 {
        writer.append("features", batch(number)?)?;
    }
    writer.finish()?;

    WriteOptions::new().append(&path, &Value::from(batch(10)?))?;
    println!("{:?}", tensorcask::open(&path)?.tensors()?);
    Ok(())
}
