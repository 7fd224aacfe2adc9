//! `brig kernel`.

use brig_base::{Context, Notice, Result};

use crate::console::{self, Spinner};
use crate::grammar::Line;

pub fn update(context: &Context, _: &Line) -> Result<u8> {
    let version = brig_sandbox::images::update_kernel(context, &Spinner)?;
    if context.raw("BRIG_KERNEL_DIR").is_some() {
        context.warn(Notice::new(
            "BRIG_KERNEL_DIR is set, so sandboxes go on booting the kernel there",
        ));
    }
    console::print(format!("the guest kernel is Linux {version}")).map(|()| 0)
}
