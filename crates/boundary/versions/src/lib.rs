//! Files as they were at some time. Review's base, `--snapshot`, undo and checkpoints all build on this.
//!
//! A [`version::Version`] describes what was at a path, and a [`store::Store`] holds its bytes. A
//! [`base::Base`] is a whole tree of versions, which leaves to git what git holds. The
//! [`history`] keeps the versions that a guest replaces.
//!
//! This is a trust boundary. The trees are the guest's, and the file server writes the stores and logs,
//! so no link is followed in either. `overlay`, the file server and `review` call it.
#![forbid(unsafe_code)]

pub mod attributes;
pub mod base;
pub mod content;
pub mod digest;
pub mod directory;
pub mod history;
pub mod log;
pub mod manifest;
pub mod objects;
pub mod state;
pub mod store;
pub mod tree_copy;
pub mod version;
