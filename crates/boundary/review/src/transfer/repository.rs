//! Gives an exported snapshot a repository of its own, with the history of its branches and tags.
//!
//! A stash, the index and the config may hold what must stay here. A guest may have made `.git` lead
//! to another repository, so git reads only the snapshot's copy of the objects.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_overlay::layer::{Layer, base_directory};
use brig_overlay::repository::is_id;
use brig_versions::base::OBJECTS;
use brig_versions::manifest::Entry;

use crate::refs::{HEAD, packed_refs};
use crate::review::Review;
use brig_base::git::Git;

const KINDS: [&str; 3] = ["refs/heads/", "refs/remotes/", "refs/tags/"];

impl Review {
    /// Where `HEAD` and the index are, in the layer of the repository at `top`.
    pub(super) fn own_git_directory(&self, layer: &Layer, top: &Path) -> Result<PathBuf> {
        let pointer = self.layer()?.read_text(".git".as_ref()).unwrap_or_default();
        let worktree =
            Path::new(pointer.trim()).file_name().map(|name| top.join("worktrees").join(name));
        Ok(worktree.filter(|own| layer.open_lower(own).is_ok()).unwrap_or(top.into()))
    }

    /// Makes a `.git` in the exported snapshot `to`. Does nothing if the snapshot has no repository.
    pub(super) fn export_repository(&self, context: &Context, to: &Path) -> Result<()> {
        let (layer, top) = self.repository_layer()?;
        let objects = layer.base.as_ref().and_then(|base| {
            base.manifest.find(&top.join("objects")).ok()?.map(|(entry, _)| entry)
        });
        let Some(Entry::Objects(name)) = objects else { return Ok(()) };
        if layer.open_lower(&top.join("reftable")).is_ok() {
            return Err(Failure::general("a repository with reftables cannot go to a cluster")
                .action("run `git refs migrate --ref-format=files`"));
        }
        let git = Git::at(context, to).ok_or_else(|| Failure::runtime("git is not installed"))?;
        let directory =
            if self.git_directory.is_some() { self.git_layer() } else { self.project_layer() };
        let own = self.own_git_directory(&layer, top)?;
        let alternates = to.join(".git/objects/info/alternates");
        let write = || -> io::Result<()> {
            let refs = refs(&layer, top)?;
            let format = match refs.values().any(|id| id.len() > 40) {
                true => "repositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256",
                false => "repositoryformatversion = 0",
            };
            let place = to.join(".git");
            ["objects/info", "objects/pack", "refs/heads", "info"]
                .iter()
                .try_for_each(|part| fs::create_dir_all(place.join(part)))?;
            fs::write(place.join("config"), format!("[core]\n\t{format}\n"))?;
            fs::write(
                place.join("packed-refs"),
                String::from_iter(refs.iter().map(|(name, id)| format!("{id} {name}\n"))),
            )?;
            fs::write(place.join(HEAD), layer.read(&own.join(HEAD))?)?;
            for name in ["shallow", "info/exclude"] {
                files::optional(layer.read(&top.join(name)))?
                    .map_or(Ok(()), |bytes| fs::write(place.join(name), bytes))?;
            }
            fs::write(
                &alternates,
                base_directory(&directory).join(OBJECTS).join(&name).as_os_str().as_encoded_bytes(),
            )
        };
        write().or_cannot("copy the repository")?;
        git.run(&["pack-objects", "-q", "--all", ".git/objects/pack/pack"], b"").map_err(|failure| {
            failure.action("the repository must hold all of its history: a partial clone, or one with alternates, does not")
        })?;
        fs::remove_file(alternates).or_cannot("copy the repository")?;
        if git.succeeds(&["rev-parse", "--verify", "--quiet", HEAD]) {
            git.run(&["read-tree", HEAD], b"")?;
        }
        let config = layer.read(&top.join("config")).unwrap_or_default();
        // `git config` exits 1 if there is no remote.
        let remotes = git
            .run(
                &["config", "--file", "-", "--null", "--get-regexp", r"^remote\..*\.url$"],
                &config,
            )
            .unwrap_or_default();
        for (key, url) in remotes.split('\0').filter_map(|setting| setting.split_once('\n')) {
            let remote = key.trim_end_matches(".url");
            git.run(&["config", key, &without_login(url)], b"")?;
            git.run(
                &[
                    "config",
                    &format!("{remote}.fetch"),
                    &format!("+refs/heads/*:refs/remotes/{}/*", &remote["remote.".len()..]),
                ],
                b"",
            )?;
        }
        Ok(())
    }
}

/// The branches, remote branches and tags of the repository at `top`, each with its id.
fn refs(layer: &Layer, top: &Path) -> io::Result<BTreeMap<String, String>> {
    let mut refs = BTreeMap::from_iter(packed_refs(
        &files::optional(layer.read_text(&top.join("packed-refs")))?.unwrap_or_default(),
    ));
    for (path, _) in super::walk(&top.join("refs"), |path| layer.list(path))?
        .into_iter()
        .filter(|(_, kind)| kind.is_file())
    {
        let name = path.strip_prefix(top).unwrap_or(&path).to_string_lossy();
        refs.insert(name.into(), layer.read_text(&path)?.trim().into());
    }
    refs.retain(|name, id| {
        is_id(id) && KINDS.iter().any(|kind| name.starts_with(kind)) && !name.contains('\n')
    });
    Ok(refs)
}

fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().filter(|_| {
        scheme != "ssh" || authority.split('@').next().is_some_and(|user| user.contains(':'))
    });
    format!("{scheme}://{}{path}", host.unwrap_or(authority))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_remote_travels_without_its_password_or_token() {
        for (url, expected) in [
            ("https://me:p@ss@git.test/a@b", "https://git.test/a@b"),
            ("https://token@git.test", "https://git.test"),
            ("ssh://git@git.test:22/a", "ssh://git@git.test:22/a"),
            ("git@git.test:a", "git@git.test:a"),
        ] {
            assert_eq!(super::without_login(url), expected);
        }
    }
}
