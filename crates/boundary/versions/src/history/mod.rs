//! The stored form of a project's history, and the file server's side of it.
//!
//! ```text
//! steps/placed                                  what guests have moved, and the markers that they made
//! steps/<sandbox>/<number>-<kind>-<run>/
//!     <tree>/log                                the records, in order
//!     <bin>/<n>                                 the kept files, sorted by what may give way first
//!     made                                      the versions that the guest made in this step
//! ```
//!
//! `review` reads the steps and takes them back.

mod keeper;
mod open_step;
mod rebuildable;
pub mod record;
pub mod recorder;
pub mod space;
pub mod step;
mod worth;

pub use self::keeper::Keeper;
pub use self::worth::{Classifier, forget_made};
