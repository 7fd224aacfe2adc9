//! brig's entry point in a cluster's pods.

use std::ffi::OsString;
use std::io;

use brig_base::{Context, Failure, Result};
use brig_batch::cluster::{ROLE, pod};

use super::board::Board;
use crate::console;

/// Runs the role that `words` name: the batch server, one task, or a transfer to or from the batch server.
pub fn run(context: &Context, words: &[OsString]) -> Result<u8> {
    let board = Board::new(Vec::new(), false);
    match Vec::from_iter(words.iter().filter_map(|word| word.to_str()))[..] {
        ["store"] => pod::serve_store().inspect_err(pod::leave_message),
        ["task"] => {
            pod::run_task(context, &|row| board.update(row)).inspect_err(pod::leave_message)
        }
        ["put"] => pod::put_project(io::stdin().lock()),
        ["get", task] => pod::get_result(task, io::stdout().lock(), io::stdin().lock()),
        ["list"] => pod::list_results().and_then(|tasks| console::print_document(&tasks)),
        _ => Err(Failure::usage(format!("{ROLE} is for the pods of `brig batch run`"))),
    }
    .map(|()| 0)
}
