//! Commands that boot nothing.

mod agent;
mod completion;
mod doctor;
mod documents;
mod grammar;
mod keyring;
mod policy;
mod refusals;
mod reports;
mod secret;
mod settings;
mod version;
