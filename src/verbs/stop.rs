//! `brig stop`.

use brig_base::{Context, Result};

use crate::console::Spinner;
use crate::grammar::Line;
use crate::request;

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    request::sandbox(context, line, &request::parse(line)?)?.stop(&Spinner).map(|()| 0)
}
