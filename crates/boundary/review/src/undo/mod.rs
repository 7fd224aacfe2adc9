//! Takes back steps of the history, and leaves what anyone else has done since.

mod finish;
mod git;
mod merge_back;
mod moved_back;
mod moves;
mod plan;
mod run;
mod selection;
mod shown;
mod tree;

pub use self::git::ObjectKeeper;
pub use self::plan::{Options, Undo};
pub use self::selection::{Selection, Summary};
