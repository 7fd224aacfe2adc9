//! The system calls that several crates make alike. Nothing here knows of sandboxes.

#[cfg(target_os = "linux")]
pub mod descriptors;
pub mod process;
