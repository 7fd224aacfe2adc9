//! `--git-scope`: what a token may do at a project's own remotes.

pub(crate) mod pkt_line;
pub(crate) mod push;

use std::collections::BTreeSet;
use std::sync::Mutex;

use brig_egress::Host;
use serde::{Deserialize, Serialize};

use crate::target::RequestTarget;

/// The limits of `--git-scope` on one credential.
#[derive(Serialize, Deserialize)]
pub struct GitScope {
    /// The placeholder of the credential that is limited.
    pub placeholder: String,
    /// The repositories that it may be used for, each as `host/owner/name` in lower case.
    pub repositories: Vec<String>,
    /// The branches that the sandbox has created.
    pub branches: Mutex<BTreeSet<Branch>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Branch {
    pub repository: String,
    /// The full name of the git ref, with its `refs/heads/`.
    pub name: String,
}

/// What becomes of a request that `--git-scope` does not refuse outright.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// The request is a push to this repository, so its ref updates must be judged too.
    Push(String),
}

impl GitScope {
    pub(crate) fn judge(
        &self,
        host: &Host,
        target: &Result<RequestTarget, &str>,
    ) -> Result<Verdict, String> {
        let target = target.as_ref().map_err(|why| format!("--git-scope refuses it: {why}"))?;
        let place = format!("{host}{}", target.path.to_ascii_lowercase());
        let verdict = |repository: &String| verdict(repository, &target.method, &place);
        self.repositories.iter().find_map(verdict).ok_or_else(|| {
            let advice = match target.path.ends_with("/graphql") {
                true => ". GraphQL cannot be kept to those; to open a pull request, run: \
                    gh api 'repos/{owner}/{repo}/pulls' -f head=BRANCH -f base=main -f title=TITLE",
                false => "",
            };
            format!(
                "--git-scope allows only to fetch, push to, read and open a pull request in {}{advice}",
                self.repositories.join(", ")
            )
        })
    }
}

/// Judges a request for one repository, and returns `None` if that does not allow it. `place` is the request's host and
/// path.
fn verdict(repository: &str, method: &str, place: &str) -> Option<Verdict> {
    let (host, name) = repository.split_once('/')?;
    let below = |top: String| {
        place.strip_prefix(&top).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    // The second form is where GitHub Enterprise Server has its API.
    let of_api = below(format!("api.{host}/repos/{name}"))
        .or_else(|| below(format!("{host}/api/v3/repos/{name}")));
    let of_git = below(format!("{repository}.git")).or_else(|| below(repository.into()));
    match (method, of_api, of_git) {
        ("GET" | "HEAD", Some(_), _) | ("POST", Some("/pulls"), _) => Some(Verdict::Pass),
        ("GET", _, Some("/info/refs")) => Some(Verdict::Pass),
        (
            "POST",
            _,
            Some("/git-upload-pack" | "/info/lfs/objects/batch" | "/info/lfs/locks/verify"),
        ) => Some(Verdict::Pass),
        ("POST", _, Some("/git-receive-pack")) => Some(Verdict::Push(repository.into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reaches_only_its_repositories_and_changes_nothing_through_the_api() {
        let judged = |line: &str| {
            let (method, place) = line.split_once(' ').unwrap();
            verdict("git.test/me/app", method, place)
        };
        for line in [
            "GET git.test/me/app.git/info/refs",
            "POST git.test/me/app/git-upload-pack",
            "GET api.git.test/repos/me/app",
            "GET git.test/api/v3/repos/me/app/issues/1",
            "POST api.git.test/repos/me/app/pulls",
        ] {
            assert_eq!(judged(line), Some(Verdict::Pass), "{line}");
        }
        for line in [
            "GET git.test/me/app2.git/info/refs",
            "GET other.test/me/app/info/refs",
            "GET api.git.test/repos/me/app-private",
            "GET api.git.test/user",
            "POST api.git.test/graphql",
            "POST api.git.test/repos/me/app/git/refs",
            "PUT api.git.test/repos/me/app/pulls/1/merge",
            "POST api.git.test/repos/me/app/pulls/1/reviews",
            "DELETE api.git.test/repos/me/app",
        ] {
            assert_eq!(judged(line), None, "{line}");
        }
    }
}
