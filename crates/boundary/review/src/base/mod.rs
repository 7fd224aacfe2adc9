//! The base of a review: scanning the project for it, moving it on, and finding in it the version
//! that a change of the guest's was made to.

pub mod ancestor;
mod scan;
pub mod update;
