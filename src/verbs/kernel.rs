//! `brig kernel`.

use brig_base::{Context, Notice, Result};

use crate::console::{self, Spinner};
use crate::grammar::Line;
use crate::runtimes::Choice;

pub fn update(context: &Context, _: &Line) -> Result<u8> {
    let version = Choice::make(context, None, None)?.runtime()?.update_kernel(&Spinner)?;
    if context.raw("BRIG_KERNEL_DIR").is_some() {
        context.warn(Notice::new(
            "BRIG_KERNEL_DIR is set, so sandboxes go on booting the kernel there",
        ));
    }
    console::print(format!("the guest kernel is Linux {version}")).map(|()| 0)
}
