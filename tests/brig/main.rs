//! Tests of the real `brig` binary, run as a user who is not root. `make test` prepares them.

mod cli;
mod runtimes;
mod support;
mod vm;
