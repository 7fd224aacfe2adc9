//! A host directory as a document names it: `/opt/tool`, `~/.tool` or `$TOOL_HOME/data`.

use std::path::PathBuf;

use brig_base::Context;

use crate::document::{Invalid, require};

/// Checks that `place` has one of those three forms. `at` is the key to blame.
pub fn check(place: &str, at: &str) -> Result<(), Invalid> {
    require(
        place.starts_with(['/', '~', '$']),
        at,
        format!("{place:?} must begin with /, ~ or a $VARIABLE"),
    )
}

/// Expands `~` and the variable in each of `places`. A place whose variable is not set to an absolute path is skipped.
pub fn expand<'a>(
    context: &'a Context,
    places: &'a [String],
) -> impl Iterator<Item = PathBuf> + 'a {
    places.iter().filter_map(|place| match place.strip_prefix('$') {
        Some(rest) => {
            let (variable, below) = rest.split_once('/').unwrap_or((rest, ""));
            let top = PathBuf::from(context.raw(variable)?);
            top.is_absolute().then(|| top.join(below).components().collect())
        }
        None => Some(context.expand_home(place).components().collect()),
    })
}
