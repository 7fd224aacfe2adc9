//! A command's terminal. This crate filters the command's control sequences, keeps its screen so that it can be drawn
//! again, and parses what the user types.
//!
//! The command's output is hostile. It is parsed in bounded memory and time, and nothing here opens a
//! file. `sandbox` and the command line call it.
#![forbid(unsafe_code)]

mod allowed;
mod filter;
pub mod input;
mod screen;
mod sequences;

pub use crate::filter::{Filter, KeyPress};
pub use crate::screen::{Effects, Screen};
