//! Commands that boot nothing.

mod agent;
mod completion;
mod doctor;
mod documents;
mod grammar;
mod policy;
mod refusals;
mod reports;
mod settings;
mod version;
