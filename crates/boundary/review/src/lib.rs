//! What a guest has changed in a project: shown as patches, merged into the project from a review's
//! layer, and taken back from the history.
//!
//! This is a trust boundary. No link in the layer, the history or the project is followed, and on a
//! `.git` that the guest can write, git only reads, and runs no program that it names. `sandbox` calls it.
#![forbid(unsafe_code)]

pub mod activity;
pub mod apply;
mod base;
pub mod branch_tips;
pub mod change;
mod changes;
pub mod commit_log;
pub mod commits;
mod discard;
mod git_index;
mod git_role;
pub mod history;
mod ignored;
pub mod lfs;
mod merge;
pub mod patch;
mod protected;
pub mod refs;
mod reftable;
mod repository;
mod review;
pub mod risk;
mod sync;
#[cfg(test)]
mod tests;
mod transfer;
pub mod undo;
mod write;

pub use brig_protect::Kind;

pub use crate::ignored::ignored_files;
pub use crate::review::Review;
