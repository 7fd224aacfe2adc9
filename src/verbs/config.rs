//! `brig config set`, `unset` and `edit`: the user's defaults for every agent and target.

use brig_base::{Context, Result, ResultExt, files};
use brig_config::settings::{self, AnySetting, ConfigFile};

use crate::grammar::Line;
use crate::{console, editor};

pub fn set(context: &Context, line: &Line) -> Result<u8> {
    let setting = settings::set(context, line.operand(0), &line.operands[1..])?;
    console::print(format!("set {} in {}", setting.key(), context.dirs.user_config().display()))?;
    warn_of_higher_layers(context, setting)
}

pub fn unset(context: &Context, line: &Line) -> Result<u8> {
    let (setting, was_set) = settings::unset(context, line.operand(0))?;
    let what = if was_set { "is removed from" } else { "was not set in" };
    console::print(format!("{} {what} {}", setting.key(), context.dirs.user_config().display()))
        .map(|()| 0)
}

pub fn edit(context: &Context, _: &Line) -> Result<u8> {
    let path = context.dirs.user_config();
    let text =
        files::optional(std::fs::read(&path)).or_cannot(format_args!("read {}", path.display()))?;
    let text = text.unwrap_or_else(|| settings::template().into());
    editor::edit_with(context, &path, &text, "config", ConfigFile::load, |_| Ok(())).map(|()| 0)
}

fn warn_of_higher_layers(context: &Context, setting: &dyn AnySetting) -> Result<u8> {
    brig_plan::layers::above_config(context, setting)?
        .into_iter()
        .for_each(|notice| context.warn(notice));
    Ok(0)
}
