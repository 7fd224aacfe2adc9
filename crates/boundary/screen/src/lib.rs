//! The terminal of a held command: its screen, kept so that it can be drawn again, and what is typed.
//!
//! The command's output is hostile. It is parsed in bounded memory and time, and nothing here opens a
//! file. `sandbox` calls it.
#![forbid(unsafe_code)]

pub mod input;
mod screen;
mod sequences;

pub use crate::screen::{Effects, Screen};
