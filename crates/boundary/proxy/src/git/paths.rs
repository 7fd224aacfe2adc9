//! What a request to a code host does, by its method and path.

use brig_egress::repository_path;

use super::ids::Ids;

/// The paths of the API that tell only who the token's user is, and what it may do.
const ABOUT_THE_TOKEN: [&str; 3] = ["", "/rate_limit", "/meta"];
/// The ends of git's own paths, each with its method and with what it does.
const OF_GIT: [(&str, &str, Action); 5] = [
    ("GET", "/info/refs", Action::Read),
    ("POST", "/git-upload-pack", Action::Read),
    ("POST", "/info/lfs/objects/batch", Action::Read),
    ("POST", "/info/lfs/locks/verify", Action::Add),
    ("POST", "/git-receive-pack", Action::Push),
];

/// What a request does in a repository.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Read,
    /// It opens a pull request, or adds a comment.
    Add,
    /// It is a push, whose ref updates must be judged too.
    Push,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    /// It acts in this repository, given as `host/owner/name`.
    In(String, Action),
    AboutTheToken,
    /// It is GraphQL, for the repositories of this host.
    Graphql(String),
    OtherRead,
    Other,
}

/// The key among the [`Ids`] of a repository's number, by which the API names further pages.
pub fn number_key(host: &str, number: &str) -> String {
    format!("{host}/repositories/{number}")
}

/// Classifies a request. `path` is decoded, and `escaped_from` is the number of its segments before the first slash that
/// was escaped, if one was.
pub fn kind(method: &str, host: &str, path: &str, escaped_from: Option<usize>, ids: &Ids) -> Kind {
    let path = path.to_ascii_lowercase();
    let is_read = matches!(method, "GET" | "HEAD");
    let other = if is_read { Kind::OtherRead } else { Kind::Other };
    // The second form is where GitHub Enterprise Server has its API.
    let (site, of_api, skipped) = match host.strip_prefix("api.") {
        Some(site) => (site, Some(&*path), 0),
        None => (
            host,
            path.strip_prefix("/api/v3").or((path == "/api/graphql").then_some("/graphql")),
            2,
        ),
    };
    let repository = |name: &str| Some(format!("{site}/{}", repository_path(name)?));
    let Some(of_api) = of_api else {
        let of_git = OF_GIT.iter().filter(|(own, ..)| *own == method && escaped_from.is_none());
        let found = of_git.filter_map(|(_, end, action)| {
            Some(Kind::In(repository(path.strip_suffix(end)?)?, *action))
        });
        return found.into_iter().next().unwrap_or(other);
    };
    let segments = Vec::from_iter(of_api.split('/').skip(1));
    let (repository, rest) = match &segments[..] {
        ["graphql"] if method == "POST" => return Kind::Graphql(site.into()),
        _ if is_read && ABOUT_THE_TOKEN.contains(&of_api.trim_end_matches('/')) => {
            return Kind::AboutTheToken;
        }
        ["repos", owner, name, rest @ ..] if !name.ends_with(".git") => {
            (repository(&format!("{owner}/{name}")), rest)
        }
        ["repositories", number, rest @ ..] => {
            (ids.get(&number_key(host, number)).map(|object| object.repository.clone()), rest)
        }
        _ => return other,
    };
    // A branch's name may have an escaped slash, but the part that names the repository may not.
    let is_plain =
        escaped_from.is_none_or(|from| is_read && from > skipped + segments.len() - rest.len());
    match (repository.filter(|_| is_plain), method, rest) {
        (Some(repository), ..) if is_read => Kind::In(repository, Action::Read),
        (
            Some(repository),
            "POST",
            ["pulls"] | ["issues", _, "comments"] | ["pulls", _, "comments", _, "replies"],
        ) => Kind::In(repository, Action::Add),
        _ => other,
    }
}

#[cfg(test)]
mod tests {
    use super::super::ids::Object;
    use super::*;
    use crate::target::RequestTarget;

    fn kind_of(line: &str) -> Kind {
        let (method, url) = line.split_once(' ').unwrap();
        let head = hyper::Request::builder()
            .method(method)
            .uri(format!("https://{url}"))
            .body(())
            .unwrap()
            .into_parts()
            .0;
        let mut ids = Ids::default();
        ids.insert(
            &number_key("api.git.test", "42"),
            Object { repository: "git.test/me/app".into(), is_own: false },
        );
        let Ok((target, escaped_from)) = RequestTarget::with_escaped_slashes(&head) else {
            return Kind::Other;
        };
        kind(method, head.uri.host().unwrap(), &target.path, escaped_from, &ids)
    }

    #[test]
    fn a_token_reaches_only_its_repositories_and_changes_nothing_through_the_api() {
        for (line, action) in [
            ("GET git.test/me/app.git/info/refs", Action::Read),
            ("POST git.test/Me/App/git-upload-pack", Action::Read),
            ("POST git.test/me/app.git/git-receive-pack", Action::Push),
            ("GET api.git.test/repos/me/app", Action::Read),
            ("GET api.git.test/repos/me/app/branches/fix%2Fold", Action::Read),
            ("GET api.git.test/repositories/42/issues?page=2", Action::Read),
            ("GET git.test/api/v3/repos/me/app/issues/1", Action::Read),
            ("POST api.git.test/repos/me/app/pulls", Action::Add),
            ("POST api.git.test/repos/me/app/issues/1/comments", Action::Add),
        ] {
            assert_eq!(kind_of(line), Kind::In("git.test/me/app".into(), action), "{line}");
        }
        for line in [
            "GET git.test/me/app2.git/info/refs",
            "GET other.test/me/app/info/refs",
            "GET git.test/me%2Fapp/info/refs",
            "GET api.git.test/repos/me/app-private",
            "GET api.git.test/repos/me%2Fapp/other",
            "GET api.git.test/repos/me/app%2Fother",
            "GET api.git.test/repos/me/app/branches/a%2F..%2F..%2F..%2Fother",
            "GET api.git.test/repositories/43",
            "GET api.git.test/user",
            "POST api.git.test/repos/me/app/git/refs",
            "POST api.git.test/repos/me/app/issues%2F1/comments",
            "PUT api.git.test/repos/me/app/pulls/1/merge",
            "POST api.git.test/repos/me/app/pulls/1/reviews",
            "DELETE api.git.test/repos/me/app",
        ] {
            assert!(
                !matches!(kind_of(line), Kind::In(repository, _) if repository == "git.test/me/app"),
                "{line}"
            );
        }
    }
}
