//! Off Linux, no sandbox is under review.

use brig_base::{Context, Result};
use brig_plan::Plan;
use brig_runtime::Runtime;

pub fn describe(_: &Context, _: &str) -> Option<String> {
    None
}

pub fn check_none(_: &Context, _: &str, _: &str) -> Result<()> {
    Ok(())
}

pub fn prepare(_: &Context, _: &dyn Runtime, _: &Plan) -> Result<()> {
    Ok(())
}

pub fn remind(_: &Context, _: &Plan) {}
