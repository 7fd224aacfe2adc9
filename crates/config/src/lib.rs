//! What users write: settings, profiles, policies, Brigfiles, batches, refs, ports and mounts, and the reading of YAML and JSON.
//!
//! A Brigfile or a batch's file may be a project's, and so hostile. The other files are the user's own and are trusted, but may be
//! saved in any way. Nothing here knows of a sandbox. `state`, `plan` and the crates above them call it.
#![forbid(unsafe_code)]

#[macro_use]
pub mod document;

pub mod batch;
pub mod brigfile;
pub mod dependencies;
pub mod duration;
pub mod flag;
pub mod mount;
pub mod package_servers;
pub mod place;
pub mod policy;
pub mod port;
pub mod posture;
pub mod profile;
pub mod reference;
pub mod settings;
pub mod size;
pub mod toolchain;
