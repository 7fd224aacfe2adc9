//! Only `builtin` reviews changes, and it runs on Linux.

use brig_base::failure::Kind;
use brig_base::{Context, Failure, Result};

pub use self::{diff as apply, diff as discard};
use crate::grammar::Line;

pub fn diff(_: &Context, _: &Line) -> Result<u8> {
    Err(Failure::new(Kind::Unenforceable, "only the builtin runtime, on Linux, can review changes"))
}
