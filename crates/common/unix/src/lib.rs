//! The system calls that several crates make alike: opening paths safely, walking trees, passing descriptors, and
//! starting helper processes.
//!
//! It knows nothing of sandboxes, and follows no link that a caller does not ask for. The boundary
//! crates, the runtimes, `sandbox` and `brigd` call it.

#[cfg_attr(not(target_os = "linux"), path = "no_descriptors.rs")]
pub mod descriptors;
pub mod process;
pub mod pty;
pub mod sockets;
pub mod tree;
