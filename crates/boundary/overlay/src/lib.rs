//! A copy-on-write [`layer::Layer`] over a host directory, with a journal of what each change replaced.
//!
//! This is a trust boundary. The layer's names and contents are the guest's, and it may be changing
//! them now, so no link is followed. The file server writes through it, and `review` reads it.
#![forbid(unsafe_code)]

pub mod journal;
pub mod layer;
pub mod repository;
pub mod tidy;
