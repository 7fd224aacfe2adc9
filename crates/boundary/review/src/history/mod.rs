//! A project's history: a step for each turn of a run, and each `cp`, SSH session, `apply`, `discard`,
//! `undo` and `restore`.
//!
//! A step holds what each path was before it and after. The file server fills those of runs, so all
//! below `steps` is as untrusted as the guest. Where the project and its repository are is kept outside.

mod draft;
mod events;
mod migration;
mod retention;
pub(crate) mod segment;
pub(crate) mod step;
mod store;
mod timeline;

pub(crate) use self::draft::Draft;
pub(crate) use self::events::{
    Event, Logs, Shape, content as recorded_content, stored as stored_content,
};
pub use self::migration::SandboxHistory;
pub(crate) use self::segment::{Segment, Segments};
pub use self::step::{Area, Kind, Step};
pub(crate) use self::step::{BASES, is_inside};
pub use self::store::History;
pub(crate) use self::timeline::{Layout, Timeline};
