//! The user's own git aliases, ignore file and harmless settings.

use std::collections::BTreeSet;
use std::path::Path;

use brig_base::git::{self, ConfigEntry};
use brig_base::paths::real_prefix;
use brig_base::{files, glob, tokens};
use brig_home::Content;

use super::HostConfig;

/// Where the copies go in the guest home. git reads this config before `~/.gitconfig`, which stays the guest's own.
const CONFIG: &str = ".config/git/config";
const IGNORE: &str = ".config/git/ignore";
/// The patterns of the git settings that are copied. None of them names a program, a path, a server or a key.
const HARMLESS: &str = "advice.* alias.* apply.whitespace blame.coloring blame.date branch.autosetupmerge \
    branch.autosetuprebase branch.sort checkout.defaultremote color.* column.* commit.cleanup commit.verbose \
    core.abbrev core.autocrlf core.commentchar core.eol core.quotepath core.safecrlf core.whitespace diff.algorithm \
    diff.colormoved* diff.context diff.indentheuristic diff.mnemonicprefix diff.noprefix diff.renames diff.submodule \
    fetch.all fetch.prune* format.pretty grep.* help.autocorrect init.defaultbranch log.abbrevcommit log.date log.decorate \
    log.follow merge.conflictstyle merge.ff merge.log pretty.* pull.ff pull.rebase push.autosetupremote push.default \
    push.followtags rebase.* rerere.* stash.* status.* submodule.recurse tag.sort";
/// The settings that are not reported as left out, since they reach the guest in another way.
const HANDLED: [&str; 9] = [
    "user.name",
    "user.email",
    "core.excludesfile",
    "include.path",
    "includeif.path",
    "user.signingkey",
    "commit.gpgsign",
    "gpg.format",
    "gpg.program",
];
/// An alias that contains one of these words is left out, since it may carry a login in a form that the check
/// for tokens does not know.
const SUSPECT: [&str; 6] = ["://", "token", "bearer", "password", "secret", "authorization"];

impl HostConfig<'_> {
    /// Adds the user's harmless git settings and their ignore file, and notes the settings that are left out.
    pub(super) fn add_git(&mut self) {
        let home = &self.context.dirs.home;
        let mut ignore =
            self.context.path("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("git/ignore");
        let mut text = String::new();
        let mut dropped = BTreeSet::new();
        for ConfigEntry { file, key, value, .. } in self.global_settings() {
            let section = key.split('.').next().unwrap_or_default();
            let name = key.rsplit('.').next().unwrap_or_default();
            // The subsection is left out of the reported name, since it can be an address that contains a login.
            let short = format!("{section}.{name}");
            let is_suspect = section == "alias"
                && SUSPECT.iter().any(|mark| value.to_lowercase().contains(mark))
                || tokens::find(value.as_bytes()).is_some();
            let is_suspect = is_suspect && !self.is_allowed(&file);
            if key == "core.excludesfile" && !self.context.guest_writes(&real_prefix(&file)) {
                ignore = home.join(self.context.expand_home(&value));
            } else if HARMLESS.split(' ').any(|pattern| glob::matches(pattern, &key)) && !is_suspect
            {
                let between = key[section.len()..key.len() - name.len()].trim_matches('.');
                let between = if between.is_empty() {
                    String::new()
                } else {
                    format!(" {}", quoted(between))
                };
                text += &format!("[{section}{between}]\n\t{name} = {}\n", quoted(&value));
            } else if !HANDLED.contains(&&*short) {
                dropped.insert(short);
            }
        }
        if !text.is_empty() {
            self.files
                .insert(CONFIG.into(), Content::File { bytes: text.into(), is_executable: false });
        }
        if ignore.is_file() {
            self.add(&ignore, IGNORE.into(), &[]);
        }
        if !dropped.is_empty() {
            self.leave_out(Path::new("git"), Vec::from_iter(dropped).join(", "));
        }
    }

    /// Notes that the guest does not see the logins in the project's git config. The file server takes them
    /// out of every git config that it serves, but only the project's own is reported.
    pub(super) fn name_git_logins(&mut self) {
        let plan = self.plan;
        let name = Path::new(".git/config");
        let own = plan.git_directory.as_ref().map(|git| git.mount.host.join("config"));
        let config = own.or_else(|| Some(plan.project.as_ref()?.host.join(name)));
        if !plan.shows_git_logins(self.context)
            && config
                .and_then(|path| files::read_text(&path))
                .is_some_and(|text| tokens::find(text.as_bytes()).is_some())
        {
            self.leave_out(name, "its logins");
        }
    }

    /// Reads the user's global git settings. git is run outside any repository, since a guest can write a
    /// repository's config.
    fn global_settings(&mut self) -> Vec<ConfigEntry> {
        let mut entries = git::config(self.context, "/".as_ref(), ".").unwrap_or_else(|failure| {
            self.leave_out(Path::new("git"), failure.notice.text);
            Vec::new()
        });
        entries.retain(|entry| entry.scope == "global");
        entries
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
