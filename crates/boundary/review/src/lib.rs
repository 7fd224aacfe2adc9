//! `--review`: lists what a guest changed in its layer, as patches and commits, and applies that
//! to the project.
//!
//! This is a trust boundary. No link in the layer or in the project is followed, and git never runs
//! on the guest's `.git`. `sandbox` calls it.
#![forbid(unsafe_code)]

pub mod apply;
pub mod changes;
pub mod commits;
mod git;
mod ignored;
pub mod patch;
pub mod refs;
mod reftable;
mod review;
#[cfg(test)]
mod tests;

pub use crate::review::Review;
