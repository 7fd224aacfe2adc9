//! The settings that an administrator gives the agent in `/etc`. The guest gets them less their tokens, since without
//! them it would lack the company's rules.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use brig_base::{Context, Failure, Result, files, tokens};
use brig_plan::Plan;
use brig_plan::plan::ManagedSettings;

use super::{MAX_DEPTH, filter, is_private};

const MAX_FILES: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// Reads the managed settings of the plan's agent. It fails if they cannot all be brought in.
pub(crate) fn read(context: &Context, plan: &Plan) -> Result<ManagedSettings> {
    let mut managed = ManagedSettings { files: BTreeMap::new(), left_out: Vec::new() };
    for top in plan.profile.managed_settings.iter().map(Path::new).filter(|top| top.exists()) {
        if !plan.can_protect {
            managed.left_out.push(format!(
                "{}: only the builtin runtime brings managed settings in",
                top.display()
            ));
            continue;
        }
        add(context, plan, top, 0, &mut managed).map_err(|error| {
            let failure = Failure::general(format!(
                "cannot bring in the agent's managed settings, in {}: {error}",
                top.display()
            ));
            failure.action("ask this machine's administrator")
        })?;
    }
    Ok(managed)
}

fn add(
    context: &Context,
    plan: &Plan,
    path: &Path,
    depth: usize,
    managed: &mut ManagedSettings,
) -> io::Result<()> {
    let room = MAX_BYTES - managed.files.values().map(|(bytes, _)| bytes.len()).sum::<usize>();
    let mut leave_out = |why: &str| managed.left_out.push(format!("{}: {why}", path.display()));
    let name = path.to_string_lossy();
    if managed.files.len() >= MAX_FILES || depth > MAX_DEPTH {
        return Err(io::Error::other(format!(
            "the limit is {MAX_FILES} files, {MAX_DEPTH} directories deep"
        )));
    } else if is_private(&path.file_name().unwrap_or_default().to_string_lossy())
        && !name.ends_with(".pem")
    {
        leave_out("a file of that name may hold a login");
    } else if context.guest_writes(&brig_base::paths::real_prefix(path)) {
        leave_out("a sandbox could have written it");
    } else if path.is_dir() {
        let mut entries = Vec::from_iter(
            fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()),
        );
        entries.sort();
        return entries.iter().try_for_each(|entry| add(context, plan, entry, depth + 1, managed));
    } else if path.is_file() {
        let bytes = match File::open(path).and_then(|file| files::read_limited(file, room)) {
            // The agent on the host cannot read it either.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(()),
            Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                return Err(io::Error::other(format!("they are over {} MiB", MAX_BYTES >> 20)));
            }
            read => read?,
        };
        let (kept, dropped) = without_tokens(plan, path, bytes);
        dropped.iter().for_each(|what| leave_out(what));
        let is_executable = path.metadata()?.permissions().mode() & 0o001 != 0;
        managed.files.extend(kept.map(|bytes| (name.into_owned(), (bytes, is_executable))));
    }
    Ok(())
}

/// What the guest gets of a file, and what it does not.
fn without_tokens(plan: &Plan, path: &Path, bytes: Vec<u8>) -> (Option<Vec<u8>>, Option<String>) {
    let name = path.to_string_lossy();
    let is_settings = [".json", ".jsonc", ".toml"].iter().any(|end| name.ends_with(end));
    if let Some(whole) = brig_home::parse_settings(&name, &bytes).ok().filter(|_| is_settings) {
        let mut settings = whole.clone();
        plan.provider.remove_handled(path, &mut settings, true);
        let (kept, dropped) = filter::safe_part(&settings, &["*".into()], &|_| false, None);
        let text = if kept == whole {
            Some(bytes)
        } else {
            brig_home::print_settings(&name, &kept).ok().map(Into::into)
        };
        return (text, (!dropped.is_empty()).then(|| dropped.join(", ")));
    }
    let Some(held) = tokens::find(&bytes) else { return (Some(bytes), None) };
    let masked = tokens::masked(&String::from_utf8_lossy(&bytes), "REDACTED").into_bytes();
    match tokens::find(&masked) {
        None => (Some(masked), Some("the tokens in it".into())),
        Some(_) => (None, Some(format!("it holds {held}"))),
    }
}
