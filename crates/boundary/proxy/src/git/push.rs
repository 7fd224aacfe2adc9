//! A push under `--git-scope`. It may create branches, and change those that this sandbox created. The user is asked
//! about any other ref.

use brig_base::sync::locked;
use brig_egress::Question;
use futures_util::StreamExt;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};

use super::pkt_line::{Commands, Update};
use super::{Branch, GitScope, action};
use crate::body::{self, READ_TIMEOUT};
use crate::refusals::Refusal;
use crate::stream::{Body, Outcome, whole};
use crate::usage::{self, Event};

/// The most bytes of ref updates in one push, which is room for some 2,000 refs.
const MAX_COMMANDS: usize = 256 << 10;
const MAX_NAME: usize = 1024;
const MAX_REPORT: usize = 4 << 20;
const MAX_BRANCHES: usize = 1000;

/// The ref updates of one push, with the repository that they are for.
pub struct Push {
    repository: String,
    commands: Commands,
}

impl Push {
    /// Reads the ref updates, and returns the body as it was.
    pub async fn read(
        repository: String,
        head: &Parts,
        mut body: Body,
    ) -> Result<(Push, Body), Refusal> {
        let refuse = |why: &str| Refusal::forbidden(format!("--git-scope refuses the push: {why}"));
        if head.headers.contains_key(CONTENT_ENCODING) {
            return Err(refuse("it is compressed"));
        }
        let mut start = Vec::new();
        let commands = loop {
            let within = &start[..start.len().min(MAX_COMMANDS)];
            match Commands::parse(within).map_err(refuse)? {
                Some(commands) => break commands,
                None if start.len() > MAX_COMMANDS => return Err(refuse("it has too many refs")),
                None => {}
            }
            let frame = body.frame().await.and_then(|frame| frame.ok()?.into_data().ok());
            start.extend(frame.ok_or_else(|| refuse("it ends early"))?);
        };
        if commands.updates.iter().any(|update| update.name.len() > MAX_NAME) {
            return Err(refuse("a ref's name is too long"));
        }
        let frames = BodyStream::new(whole(start)).chain(BodyStream::new(body));
        Ok((Push { repository, commands }, BodyExt::boxed(StreamBody::new(frames))))
    }

    fn branch(&self, update: &Update) -> Branch {
        Branch { repository: self.repository.clone(), name: update.name.clone() }
    }

    /// Why an update needs the user's yes, if it does.
    fn objection(&self, scope: &GitScope, update: &Update) -> Option<&'static str> {
        if !update.name.starts_with("refs/heads/") {
            Some("only branches may be pushed unasked")
        } else if !update.is_creation && !locked(&scope.branches).contains(&self.branch(update)) {
            Some("this sandbox did not create that branch")
        } else {
            None
        }
    }

    /// The questions about the refs that the scope does not cover.
    pub fn questions(&self, scope: &GitScope) -> Result<Vec<Question>, Refusal> {
        let asked =
            self.commands.updates.iter().filter(|update| self.objection(scope, update).is_some());
        let question = |update: &Update| {
            let (verb, note) = match update.is_deletion {
                true => ("DELETE", "to delete that ref"),
                false => ("PUSH", "to push to that ref, by force too"),
            };
            action(verb, &format!("{}/{}", self.repository, update.name), note)
        };
        asked.map(question).collect()
    }

    /// Why the push is refused whatever the user says, if it is.
    pub fn refusal(&self, scope: &GitScope) -> Option<&'static str> {
        let all = &self.commands.updates;
        if all.iter().any(|update| update.is_creation)
            && locked(&scope.branches).len() + all.len() > MAX_BRANCHES
        {
            Some("this sandbox has created too many branches")
        } else {
            // Push options are refused because one of GitLab's merges the branch.
            self.commands.has("push-options").then_some("push options are not carried")
        }
    }

    /// Refuses the push in the server's place. The body is drained first, since git reads no answer until it has sent
    /// its pack.
    pub async fn reject(&self, scope: &GitScope, why: &str, mut body: Body) -> Response<Body> {
        let drained = async { while let Some(Ok(_)) = body.frame().await {} };
        // After the timeout, a client that is still sending sees the connection close.
        let _ = tokio::time::timeout(READ_TIMEOUT, drained).await;
        let why = |update: &Update| match self.objection(scope, update) {
            Some(objection) => format!("{objection}; {why}"),
            None => why.to_owned(),
        };
        let mut response = Response::new(whole(self.commands.rejection(why)));
        let kind = HeaderValue::from_static("application/x-git-receive-pack-result");
        response.headers_mut().insert(CONTENT_TYPE, kind);
        response
    }

    /// Records the branches that the server says it has created or deleted, and returns its reply. Only that report
    /// shows that a branch was not there before.
    pub async fn settle(&self, scope: &GitScope, reply: Response<Body>) -> Outcome<Response<Body>> {
        let (head, body) = reply.into_parts();
        let report = body::read(body, MAX_REPORT).await?;
        let accepted = self.commands.accepted(&report);
        let is_accepted =
            |update: &&Update| head.status == StatusCode::OK && accepted.contains(&update.name);
        let mut created = locked(&scope.branches);
        let before = created.clone();
        for update in self.commands.updates.iter().filter(is_accepted) {
            if update.is_deletion {
                created.remove(&self.branch(update));
            } else if update.is_creation && update.name.starts_with("refs/heads/") {
                created.insert(self.branch(update));
            }
        }
        if *created != before {
            usage::send(&Event::Branches(created.clone()));
        }
        Ok(Response::from_parts(head, whole(report)))
    }
}
