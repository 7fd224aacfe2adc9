//! Only `builtin` reviews changes, and it runs on Linux.

use brig_plan::failure::Kind;
use brig_plan::{Context, Failure, Result};

use crate::grammar::Line;

pub use self::{diff as apply, diff as discard};

pub fn diff(_: &Context, _: &Line) -> Result<u8> {
    Err(Failure::new(Kind::Unenforceable, "only the builtin runtime, on Linux, can review changes"))
}
