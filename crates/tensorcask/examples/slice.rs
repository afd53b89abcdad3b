//! Lists a file of any format, and reads the first rows of its largest tensor.
//!
//! `cargo run --example slice -- examples/sample.safetensors`

use tensorcask::s;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of a tensor file")?;
    let tensors = tensorcask::open(path)?.tensors()?;
    for (name, tensor) in &tensors {
        println!("{name}: {} {}", tensor.dtype(), tensor.shape_text());
    }
    let with_rows = tensors.iter().filter(|(_, tensor)| tensor.rank() > 0);
    if let Some((name, largest)) = with_rows.max_by_key(|(_, tensor)| tensor.byte_len()) {
        // Only these two rows are read.
        println!("\n{name}[:2] =\n{}", largest.slice(s![..2])?.load()?);
    }
    Ok(())
}
