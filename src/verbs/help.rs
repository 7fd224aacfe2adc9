//! `brig help`.

use brig_base::{Context, Result};

use crate::console;
use crate::grammar::{Line, help};

pub fn run(_: &Context, line: &Line) -> Result<u8> {
    console::print(help::text(&line.operands.join(" "))?).map(|()| 0)
}
