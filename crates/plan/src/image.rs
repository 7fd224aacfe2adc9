//! Which image a sandbox boots.

use brig_base::{Context, Failure, Result};
use brig_config::profile::Profile;
use brig_image::source::{Pull, Source};
use brig_state::record::Record;

use crate::plan::Image;
use crate::request::Request;

/// An agent with no published image needs `--image` until it has a sandbox.
pub fn check_published(profile: &Profile, request: &Request, record: &Record) -> Result<()> {
    if !profile.unpublished || request.image.is_some() || record.image.is_some() {
        return Ok(());
    }
    Err(Failure::general(format!("{} has no published image", profile.name)).action(
        "name one with --image; `--image host` uses the agent that is installed on this machine",
    ))
}

pub(crate) fn resolve(
    context: &Context,
    profile: &Profile,
    record: &Record,
    request: &Request,
    keeps_root: bool,
) -> Result<Image> {
    let agent = &profile.name;

    let image = request
        .image
        .clone()
        .or_else(|| context.value(agent, "IMAGE"))
        .or_else(|| record.image.clone().filter(|_| keeps_root || profile.unpublished));
    let pull = context.parsed(agent, "PULL")?.unwrap_or(Pull::Missing);
    let typed = image.unwrap_or_else(|| profile.image.clone());
    let source = Source::parse(context, &typed)?;
    // A relative path would mean another image in another directory.
    let reference = if matches!(source, Source::Files(..)) { source.to_string() } else { typed };
    Ok(Image { reference, pull, source })
}
