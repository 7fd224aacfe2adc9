//! Each of these boots a real VM.

mod agents;
mod credentials;
mod faults;
mod files;
mod images;
mod kvm;
mod lifecycle;
mod network;
mod pipes;
mod profiles;
mod reach;
mod terminal;
