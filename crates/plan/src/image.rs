//! Which image a sandbox boots.

use brig_base::{Context, Failure, Result};
use brig_config::profile::Profile;
use brig_config::settings::{self, Layer, Layers};
use brig_image::source::{Pull, Source};
use brig_state::record::Record;

use crate::plan::Image;
use crate::project_session::suits_host_image;

/// Fails if the agent has no published image, unless an image `is_named` by the user or by the sandbox's record.
pub fn check_published(profile: &Profile, is_named: bool) -> Result<()> {
    if !profile.unpublished || is_named {
        return Ok(());
    }
    Err(Failure::general(format!("{} has no published image", profile.name)).action(
        "name one with --image; `--image host` uses the agent that is installed on this machine",
    ))
}

/// Gives a project session the `host` image in place of a built-in profile's, unless the user has chosen one.
pub(crate) fn choose_default(
    context: &Context,
    profile: &Profile,
    record: &Record,
    layers: &mut Layers,
) -> Result<()> {
    use settings::Source::{Default, Overrides, UserConfig};
    let in_file = |(source, layer): &(settings::Source, Layer)| {
        matches!(source, UserConfig | Overrides) && layer.image.is_some()
    };
    let is_named = [&layers.flags, &layers.recorded, &record.settings]
        .iter()
        .any(|layer| layer.image.is_some())
        || layers.files.iter().any(in_file);
    let has_variable = layers.variables.iter().any(|(_, layer)| layer.image.is_some());
    let is_on_host = layers.session.is_project
        && layers.session.has_additions
        && !is_named
        && !has_variable
        && suits_host_image(context, profile);
    layers.files.extend(
        is_on_host.then(|| (Default, Layer { image: Some("host".into()), ..Layer::default() })),
    );
    check_published(profile, is_named || is_on_host)
}

pub(crate) fn resolve(context: &Context, agent: &str, typed: &str) -> Result<Image> {
    let pull = context.parsed(agent, "PULL")?.unwrap_or(Pull::Missing);
    let source = Source::parse(context, typed)?;
    // A relative path would mean another image in another directory.
    let reference =
        if matches!(source, Source::Files(..)) { source.to_string() } else { typed.into() };
    Ok(Image { reference, pull, source })
}
