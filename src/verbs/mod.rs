//! A file for each verb. Each returns the exit code of a command that did not fail.

pub mod agent;
pub mod checkpoint;
pub mod cp;
pub mod doctor;
pub mod ending;
pub mod held;
pub mod help;
pub mod image;
pub mod info;
pub mod kernel;
pub mod login;
pub mod logs;
pub mod ls;
pub mod network;
pub mod plan;
pub mod policy;
pub mod report;
pub mod review;
pub mod rm;
pub mod run;
pub mod runs;
pub mod secret;
mod shell;
pub mod stop;
pub mod telemetry;
pub mod undo;
pub mod version;
