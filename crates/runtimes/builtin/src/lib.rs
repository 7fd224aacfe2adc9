//! The `builtin` runtime: QEMU under one supervisor for each sandbox, with no root and no daemon.
//!
//! It trusts the plan and the host's QEMU and kernel packages. What the guest sends is bounded here,
//! and parsed by the crates in `boundary/`. `sandbox` calls it, through the `Runtime` trait.
#![cfg(target_os = "linux")]

mod accelerator;
mod boot;
mod booted;
mod builtin;
mod cache;
mod channel;
mod checks;
mod client;
mod credential_use;
mod dependencies;
mod disk;
mod environment;
mod features;
mod helpers;
mod host_image;
mod journal;
mod kernel;
mod layers;
mod listener;
mod login;
mod login_store;
mod logs;
mod machine;
mod network;
mod pin;
mod process;
mod qcow2;
mod qemu;
mod qmp;
mod renewal;
mod request;
mod runtime;
mod shares;
mod skeleton;
mod supervisor;
mod template;
mod terminal;
mod time_zone;
mod trust;

pub use crate::builtin::Builtin;
pub use crate::helpers::run_helper;
