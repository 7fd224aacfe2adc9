//! Takes back steps of the history, and leaves what anyone else has done since.

pub(crate) mod git;
mod plan;
mod retention;
mod run;

pub use self::plan::{Options, Undo};
pub use self::retention::Summary;
