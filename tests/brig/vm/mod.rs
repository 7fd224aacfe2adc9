//! Each of these boots a real VM.

mod agents;
mod confinement;
mod credentials;
pub mod daemon;
mod examples;
mod faults;
mod files;
mod formats;
mod host_changes;
mod images;
mod kernel;
mod kvm;
mod library;
mod lifecycle;
mod load;
mod network;
mod pipes;
mod policy;
mod ports;
mod profiles;
mod proxy;
mod reach;
mod review;
mod secret_proxy;
mod templates;
mod terminal;
mod view;
