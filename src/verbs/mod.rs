//! The verbs, in a module for each verb or group of verbs. A function that is named after a verb carries it out
//! and, unless it fails, returns brig's exit code.

pub mod agent;
mod approval;
pub mod batch;
pub mod brigfile;
pub mod checkpoint;
pub mod config;
pub mod cp;
mod dependencies;
pub mod doctor;
pub mod ending;
pub mod held;
pub mod help;
pub mod image;
pub mod info;
pub mod init;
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
pub mod ssh;
pub mod stop;
pub mod telemetry;
pub mod undo;
pub mod version;
