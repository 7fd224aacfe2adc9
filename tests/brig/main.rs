//! Tests of the real `brig` binary, run as a user who is not root. `make test` prepares them.

mod cli;
mod support;
mod vm;
