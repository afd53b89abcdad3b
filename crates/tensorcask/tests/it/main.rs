//! The library's tests, as one program: linking is most of their build time.

mod arrow;
mod cask;
mod casts;
mod checkpoints;
mod conversions;
mod damage;
mod dataset;
mod engine;
mod first_program;
mod hpt;
mod inspect;
mod labelled;
mod ndarrays;
mod saving;
mod series;
mod sparse;
mod structs;
mod support;
mod ten;
mod tensor;
