//! Commands that boot nothing.

mod agent;
pub mod batch;
mod brigfile;
mod completion;
mod config;
mod doctor;
mod documents;
mod grammar;
mod image;
pub mod keyring;
mod layers;
mod network;
mod patterns;
mod policy;
mod project;
mod pull;
mod refusals;
mod reports;
mod secret;
mod settings;
pub mod verify;
mod version;
