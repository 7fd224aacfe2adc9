//! Finds the scripts in a shared `bin` that hold a token, and so are kept from the guest.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_base::{Context, tokens};
use brig_config::profile::Profile;

use crate::host_tools::HostTools;

/// The directories of `/usr` to check. The system's package manager does not fill these, so they hold the user's
/// scripts.
const IN_USR: [&str; 2] = ["/usr/local/bin", "/usr/local/sbin"];

/// Lists the scripts to keep from the guest, each with the kind of secret that it holds.
pub(crate) fn with_tokens(
    context: &Context,
    profile: &Profile,
    tools: Option<&HostTools>,
    has_host_usr: bool,
) -> Vec<(PathBuf, &'static str)> {
    let shares = || tools.into_iter().flat_map(|tools| &tools.shares);
    let bins = shares().filter(|share| share.only_programs).map(|share| &*share.path);
    let bins = bins.chain(IN_USR.map(Path::new).into_iter().filter(|_| has_host_usr));
    let entries = bins.flat_map(Path::read_dir).flatten().flatten();
    let files = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .map(|entry| entry.path());
    let linked = shares().filter(|share| share.path.is_file()).map(|share| share.path.clone());
    let check = |path: PathBuf| {
        let is_program = path.metadata().ok()?.mode() & 0o111 != 0;
        let found = is_program.then(|| tokens::find_in_script(&File::open(&path).ok()?))??;
        (!profile.allows_tokens_in(context, &path)).then_some((path, found))
    };
    let mut found = Vec::from_iter(files.chain(linked).filter_map(check));
    found.sort();
    found
}
