//! What every other crate needs: errors, the command's environment, atomic files, host programs
//! and printable text.
//!
//! It trusts the user's variables and account. Any text may be a guest's, and any program on `PATH`
//! may be one that a guest wrote. All crates but the guest's call it.
#![forbid(unsafe_code)]

pub mod capped_log;
pub mod check;
pub mod context;
pub mod digest;
pub mod dirs;
pub mod exposure;
pub mod failure;
pub mod files;
mod format;
pub mod git;
pub mod gitignore;
pub mod glob;
pub mod json;
pub mod logging;
pub mod mask;
pub mod paths;
mod programs;
pub mod progress;
pub mod secret;
pub mod sync;
pub mod text;
pub mod tokens;
pub mod tool;
mod words;

pub use context::Context;
pub use failure::{Cause, Failure, Notice, Result, ResultExt};
pub use format::{Format, FormatError};
