//! `--git-scope`: what a token may do at a project's own remotes, and what the user is asked about.

pub(crate) mod graphql;
pub(crate) mod ids;
mod paths;
pub(crate) mod pkt_line;
pub(crate) mod push;

use std::collections::BTreeSet;
use std::sync::Mutex;

use brig_base::sync::locked;
use brig_egress::{Host, Question, Subject};
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, LINK, TRANSFER_ENCODING,
};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response};
use serde::{Deserialize, Serialize};

use self::graphql::Reach;
use self::ids::{Ids, Object};
use self::paths::{Action, Kind};
use self::push::Push;
use crate::body;
use crate::refusals::Refusal;
use crate::stream::{Body, Outcome, whole};
use crate::target::RequestTarget;

/// The content types of the requests by which git and Git LFS fetch.
const OF_FETCH: [&str; 2] =
    ["application/x-git-upload-pack-request", "application/vnd.git-lfs+json"];
const MAX_GRAPHQL: usize = 1 << 20;
const MAX_GRAPHQL_REPLY: usize = 32 << 20;

/// The limits of `--git-scope` on one credential.
#[derive(Serialize, Deserialize)]
pub struct GitScope {
    /// The placeholder of the credential that is limited.
    pub placeholder: String,
    /// The repositories that it may be used for, each as `host/owner/name` in lower case.
    repositories: Vec<String>,
    /// The branches that the sandbox has created.
    branches: Mutex<BTreeSet<Branch>>,
    #[serde(skip)]
    ids: Mutex<Ids>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Branch {
    pub repository: String,
    /// The full name of the git ref, with its `refs/heads/`.
    pub name: String,
}

/// What `--git-scope` makes of a request.
#[derive(Default)]
pub struct Verdict {
    /// What the user must allow before the request goes out with the token.
    pub questions: Vec<Question>,
    /// Whether the request only reads, and so may go out without the token in place of a question.
    pub is_read: bool,
    pub follow_up: FollowUp,
}

/// What the reply to a request is needed for.
#[derive(Default)]
pub enum FollowUp {
    #[default]
    Nothing,
    /// Its links may show the number of this repository.
    Links(String),
    Push(Push),
    Graphql(Reach),
}

/// The question about one action, whose subject is `VERB:place`.
fn action(verb: &str, place: &str, note: &str) -> Result<Question, Refusal> {
    question(&format!("{verb}:{place}"), note)
}

/// The subject is parsed as the supervisor will parse it, so that no guest can have a question sent that is unreadable.
fn question(subject: &str, note: &str) -> Result<Question, Refusal> {
    let subject = subject.parse::<Subject>().map_err(|_| {
        Refusal::forbidden("--git-scope refuses it, and it is too long or odd to ask about")
    })?;
    Ok(Question { subject, note: note.into() })
}

/// Whether a POST is as git sends it to fetch. Its path is no proof: an API that stores a file takes that file's name at
/// the end of its path, and the content from the query or from a body of another type.
fn is_fetch(head: &Parts) -> bool {
    let is_gits = |given: &HeaderValue| {
        let essence = given.as_bytes().split(|byte| *byte == b';').next();
        OF_FETCH.iter().any(|own| essence == Some(own.as_bytes()))
    };
    let types = Vec::from_iter(head.headers.get_all(CONTENT_TYPE));
    let is_api = head.uri.path().to_ascii_lowercase().starts_with("/api/");
    head.uri.query().is_none() && !is_api && matches!(types[..], [only] if is_gits(only))
}

impl GitScope {
    pub fn new(
        placeholder: String,
        repositories: Vec<String>,
        branches: BTreeSet<Branch>,
    ) -> GitScope {
        GitScope { placeholder, repositories, branches: branches.into(), ids: Mutex::default() }
    }

    /// The question whether to add `repository` to the scope, unless it is there.
    fn question_about(&self, repository: &String) -> Result<Option<Question>, Refusal> {
        let note = "to fetch, push new branches and open pull requests with your token";
        (!self.repositories.contains(repository)).then(|| question(repository, note)).transpose()
    }

    fn kind_of(&self, host: &Host, head: &Parts) -> Result<Kind, Refusal> {
        let (target, escaped_from) = RequestTarget::with_escaped_slashes(head)
            .map_err(|why| Refusal::forbidden(format!("--git-scope refuses it: {why}")))?;
        let kind = paths::kind(
            &target.method,
            host.as_str(),
            &target.path,
            escaped_from,
            &locked(&self.ids),
        );
        let is_read = matches!(kind, Kind::In(_, Action::Read));
        Ok(if is_read && !head.method.is_safe() && !is_fetch(head) { Kind::Other } else { kind })
    }

    /// Judges a request that carries the token. Returns its body too, which may have been read.
    pub(crate) async fn judge(
        &self,
        host: &Host,
        head: &mut Parts,
        body: Body,
    ) -> Result<(Verdict, Body), Refusal> {
        let kind = self.kind_of(host, head)?;
        if let Kind::Graphql(site) = &kind {
            return self.judge_graphql(host, site, head, body).await;
        }
        let mut body = body::without_override(head, body).await?;
        let mut verdict = Verdict {
            is_read: matches!(kind, Kind::In(_, Action::Read) | Kind::OtherRead),
            ..Verdict::default()
        };
        match kind {
            Kind::In(repository, action) => {
                verdict.questions.extend(self.question_about(&repository)?);
                verdict.follow_up = match action {
                    Action::Push => {
                        let push;
                        (push, body) = Push::read(repository, head, body).await?;
                        verdict.questions.extend(push.questions(self)?);
                        FollowUp::Push(push)
                    }
                    _ => FollowUp::Links(repository),
                };
            }
            Kind::AboutTheToken => {}
            _ => verdict.questions.push(action(
                head.method.as_str(),
                &format!("{host}{}", head.uri.path()),
                "with your token",
            )?),
        }
        Ok((verdict, body))
    }

    /// Judges a request to one of the token's hosts that does not carry it. A guest could bring a login of its own, and
    /// send the project to that account.
    pub(crate) fn judge_without_token(
        &self,
        host: &Host,
        head: &Parts,
    ) -> Result<Verdict, Refusal> {
        let question = match self.kind_of(host, head) {
            _ if head.method.is_safe() => None,
            Ok(Kind::In(_, Action::Read)) => None,
            Ok(Kind::In(repository, _)) => self.question_about(&repository)?,
            _ => Some(action(
                head.method.as_str(),
                &format!("{host}{}", head.uri.path()),
                "with a login that is not yours",
            )?),
        };
        Ok(Verdict { questions: Vec::from_iter(question), ..Verdict::default() })
    }

    async fn judge_graphql(
        &self,
        host: &Host,
        site: &str,
        head: &mut Parts,
        body: Body,
    ) -> Result<(Verdict, Body), Refusal> {
        let refuse = |why: &str| Refusal::forbidden(format!("--git-scope refuses it: {why}"));
        if head.uri.query().is_some() || head.headers.contains_key(CONTENT_ENCODING) {
            return Err(refuse("GraphQL takes no query string, and no compression"));
        }
        let bytes =
            body::read(body, MAX_GRAPHQL).await.map_err(|_| refuse("its body is over 1 MiB"))?;
        let request = serde_json::from_slice(&bytes)
            .map_err(|_| refuse("its body is not one GraphQL request"))?;
        let reach = graphql::reach(&request, site, &locked(&self.ids)).map_err(refuse)?;
        let mut questions = Vec::new();
        for repository in &reach.repositories {
            questions.extend(self.question_about(repository)?);
        }
        for field in &reach.unlisted {
            questions.push(action(
                "GRAPHQL",
                &format!("{host}/{field}"),
                "with your token, on anything that it reaches",
            )?);
        }
        let written = serde_json::to_vec(&request).map_err(|_| refuse("it cannot be written"))?;
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        head.headers.insert(CONTENT_LENGTH, written.len().into());
        // GitHub answers no GraphQL without a token, so even a read is asked about.
        Ok((
            Verdict { questions, is_read: false, follow_up: FollowUp::Graphql(reach) },
            whole(written),
        ))
    }

    /// Takes from a reply what later requests are judged by, and returns the reply.
    pub(crate) async fn follow_up(
        &self,
        follow_up: FollowUp,
        host: &Host,
        reply: Response<Body>,
    ) -> Outcome<Response<Body>> {
        match follow_up {
            FollowUp::Push(push) => return push.settle(self, reply).await,
            FollowUp::Graphql(reach) if reach.expects_ids() => {
                let (head, body) = reply.into_parts();
                let bytes = body::read(body, MAX_GRAPHQL_REPLY).await?;
                reach.learn(&bytes, &mut locked(&self.ids));
                return Ok(Response::from_parts(head, whole(bytes)));
            }
            FollowUp::Links(repository) => self.learn_number(repository, host, reply.headers()),
            _ => {}
        }
        Ok(reply)
    }

    /// Remembers the repository's number, from the start of a `Link`. Only the start is the server's own: the rest
    /// repeats the guest's query.
    fn learn_number(&self, repository: String, host: &Host, headers: &HeaderMap) {
        let number = headers.get(LINK).and_then(|link| {
            let path = link
                .to_str()
                .ok()?
                .trim_start_matches('<')
                .strip_prefix(&format!("https://{host}"))?;
            let rest = path.trim_start_matches("/api/v3").strip_prefix("/repositories/")?;
            rest.split(|c: char| !c.is_ascii_digit()).next().filter(|number| !number.is_empty())
        });
        if let Some(number) = number {
            locked(&self.ids).insert(
                &paths::number_key(host.as_str(), number),
                Object { repository, is_own: false },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The subjects that a POST with no token is asked about.
    fn asked(path: &str, content_type: &str) -> Option<Vec<String>> {
        let scope = GitScope::new("token".into(), Vec::new(), BTreeSet::new());
        let request = hyper::Request::post(path).header(CONTENT_TYPE, content_type);
        let head = request.body(()).unwrap().into_parts().0;
        let verdict = scope.judge_without_token(&Host::parse("git.test").unwrap(), &head).ok()?;
        Some(verdict.questions.iter().map(|own| own.subject.to_string()).collect())
    }

    #[test]
    fn only_gits_own_post_is_a_read() {
        let fetch = "/a/b.git/git-upload-pack";
        assert_eq!(asked(fetch, OF_FETCH[0]), Some(Vec::new()));
        let lfs = "application/vnd.git-lfs+json; charset=utf-8";
        assert_eq!(asked("/a/b.git/info/lfs/objects/batch", lfs), Some(Vec::new()));
        for (path, content_type) in [
            (fetch, "application/json"),
            ("/a/b/git-upload-pack?content=x", OF_FETCH[0]),
            ("/api/v1/repos/a/b/contents/git-upload-pack", lfs),
        ] {
            assert!(asked(path, content_type).unwrap()[0].starts_with("POST:"), "{path}");
        }
    }

    #[test]
    fn a_repository_too_long_to_ask_about_is_refused() {
        let push = |name: &str| asked(&format!("/a/{name}/git-receive-pack"), "");
        assert_eq!([push("b"), push(&"b".repeat(300))], [Some(vec!["git.test/a/b".into()]), None]);
    }
}
