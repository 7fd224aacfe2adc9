//! The runtimes that are other programs: hull, nerdctl and docker. A `Driver` has one program's
//! flags and its network, and the rest is shared.
//!
//! This crate trusts those programs to isolate the guest, and checks the form of what they print. `sandbox`
//! calls it, through the `Runtime` trait.
#![forbid(unsafe_code)]

mod booted;
mod container;
mod dialect;
mod driver;
mod exec;
mod guest;
mod hull;
mod kinds;
mod program;
mod runtime;

pub use crate::kinds::{DOCKER, HULL, NERDCTL};
pub use crate::runtime::External;
