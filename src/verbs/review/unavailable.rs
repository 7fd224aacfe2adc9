//! Only `builtin` reviews changes, and it runs on Linux.

use brig_plan::failure::Kind;
use brig_plan::{Context, Failure, Plan, Result};
use brig_runtime::Runtime;

use crate::grammar::Line;

pub use self::{diff as apply, diff as discard};

pub fn diff(_: &Context, _: &Line) -> Result<u8> {
    Err(Failure::new(Kind::Unenforceable, "only the builtin runtime, on Linux, can review changes"))
}

pub fn pending(_: &Context, _: &str) -> Option<String> {
    None
}

pub fn check_none_pending(_: &Context, _: &str, _: &str) -> Result<()> {
    Ok(())
}

pub fn prepare(_: &Context, _: &dyn Runtime, _: &Plan) -> Result<()> {
    Ok(())
}

pub fn remind(_: &Context, _: &Plan) {}
