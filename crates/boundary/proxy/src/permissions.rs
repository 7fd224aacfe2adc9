//! What the user has allowed a credential beyond its limits, and the requests that wait for them to say.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use brig_base::sync::locked;
use brig_egress::{Access, Answer, Host, Question, Subject};
use hyper::http::request::Parts;
use tokio::sync::oneshot;

use crate::refusals::Refusal;
use crate::rules::covers_path;
use crate::target::RequestTarget;
use crate::usage::{self, Event};

/// The most questions of one request, and the most that wait in all.
const MAX_OF_REQUEST: usize = 8;
const MAX_WAITING: usize = 64;
/// How long a yes for once lasts if no request uses it up. One for a repository lasts that long in any case, since a
/// fetch or a push is several requests.
const ONCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Permissions(Mutex<State>);

#[derive(Default)]
struct State {
    access: Access,
    answers: Vec<Answer>,
    once: Vec<(Subject, Instant)>,
    waiting: Vec<(Subject, oneshot::Sender<()>)>,
}

impl State {
    /// Whether the user has allowed `subject`, or `None` if they have not said.
    fn allows(&self, subject: &Subject) -> Option<bool> {
        let answer = self.answers.iter().rfind(|answer| answer.subject == *subject);
        let once = || self.once.iter().any(|(own, since)| own == subject && since.elapsed() < ONCE);
        answer.map(|answer| answer.allows).or_else(|| once().then_some(true))
    }
}

impl Permissions {
    pub fn set_access(&self, access: Access) {
        locked(&self.0).access = access;
    }

    /// Replaces the answers, and wakes the requests that they decide.
    pub fn set_answers(&self, answers: Vec<Answer>) {
        let state = &mut *locked(&self.0);
        state
            .waiting
            .retain(|(subject, _)| answers.iter().all(|answer| answer.subject != *subject));
        state.answers = answers;
    }

    /// Wakes the requests that wait for an answer about `subject`.
    pub fn end_wait(&self, subject: Subject, allows: bool) {
        let state = &mut *locked(&self.0);
        state.waiting.retain(|(own, _)| *own != subject);
        state.once.retain(|(_, since)| since.elapsed() < ONCE);
        state.once.extend(allows.then(|| (subject, Instant::now())));
    }

    /// Whether the sandbox is under `--internet ask`.
    pub fn asks(&self) -> bool {
        locked(&self.0).access.asks
    }

    pub fn allows_all(&self, questions: &[Question]) -> bool {
        let state = locked(&self.0);
        questions.iter().all(|question| state.allows(&question.subject) == Some(true))
    }

    /// Waits until the user has answered each question that they have not answered before.
    pub async fn ask(&self, questions: &[Question]) {
        let mut waits = Vec::new();
        let mut new = Vec::new();
        {
            let state = &mut *locked(&self.0);
            let is_denied = |own: &Question| state.allows(&own.subject) == Some(false);
            if questions.len() > MAX_OF_REQUEST
                || state.waiting.len() >= MAX_WAITING
                || questions.iter().any(is_denied)
            {
                return;
            }
            for question in questions {
                if state.allows(&question.subject).is_none() {
                    new.extend(
                        state
                            .waiting
                            .iter()
                            .all(|(own, _)| *own != question.subject)
                            .then(|| question.clone()),
                    );
                    // The wait ends when the sender is dropped.
                    let (sender, wait) = oneshot::channel();
                    state.waiting.push((question.subject.clone(), sender));
                    waits.push(wait);
                }
            }
        }
        new.into_iter().for_each(|question| usage::send(&Event::Question(question)));
        for wait in waits {
            // Nothing is ever sent, so the result is always an error.
            let _ = wait.await;
        }
    }

    /// Lets a request go out if the user has allowed all that it asks, and uses up each yes that was for it alone. The
    /// error tells the guest what was refused.
    pub fn take(&self, questions: &[Question]) -> Result<(), String> {
        self.check(questions)?;
        let is_used = |subject: &Subject| {
            subject.repository().is_none() && questions.iter().any(|own| own.subject == *subject)
        };
        locked(&self.0).once.retain(|(subject, _)| !is_used(subject));
        Ok(())
    }

    /// As [`Permissions::take`], but uses nothing up.
    pub fn check(&self, questions: &[Question]) -> Result<(), String> {
        let state = locked(&self.0);
        for Question { subject, .. } in questions {
            let why = match state.allows(subject) {
                Some(true) => continue,
                Some(false) => "it is outside --git-scope, and the user has denied it",
                None => "it is outside --git-scope, and the user has not allowed it yet",
            };
            return Err(Access::explain(
                &subject.to_string(),
                why,
                state.access.fix(subject).as_deref(),
            ));
        }
        Ok(())
    }

    /// Refuses a request with a credential that would reach the account's connectors while they are off.
    pub fn check_connectors(&self, host: &Host, head: &Parts) -> Result<(), Refusal> {
        let state = locked(&self.0);
        // A URL is closed on its host's subdomains too, which serve the same API in other regions.
        let is_at = |name: &str| format!(".{host}").ends_with(&format!(".{name}"));
        let urls =
            state.access.closed_urls.iter().filter_map(|url| Some(url.split_at(url.find('/')?)));
        let mut closed = urls.filter(|(name, _)| is_at(name)).map(|(_, path)| path).peekable();
        if closed.peek().is_none() {
            return Ok(());
        }
        let path = RequestTarget::path_of(head).map_err(Refusal::forbidden)?.to_ascii_lowercase();
        match closed.any(|pattern| covers_path(pattern, path.trim_end_matches('/'))) {
            true => {
                let fix = format!("brig run -d --connectors {}", state.access.reference);
                Err(Refusal::forbidden(Access::explain(
                    "this request",
                    "the account's connectors are off",
                    Some(&fix),
                )))
            }
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_yes_for_once_serves_one_action_and_a_whole_fetch() {
        let permissions = Permissions::default();
        for (subject, serves_again) in [("PUT:git.test/a", false), ("git.test/me/other", true)] {
            let asked = [Question { subject: subject.parse().unwrap(), note: String::new() }];
            assert!(permissions.take(&asked).unwrap_err().contains("not allowed it yet"));
            permissions.end_wait(asked[0].subject.clone(), true);
            assert_eq!([(); 2].map(|()| permissions.take(&asked).is_ok()), [true, serves_again]);
        }
    }

    #[test]
    fn no_spelling_of_a_path_reaches_connectors_that_are_off() {
        let permissions = Permissions::default();
        let closed_urls = ["mcp.test/**", "api.test/v1/mcp_servers/**"].map(String::from).into();
        permissions.set_access(Access { closed_urls, ..Access::default() });
        let passes = |url: &str| {
            let head =
                hyper::Request::get(format!("https://{url}")).body(()).unwrap().into_parts().0;
            permissions
                .check_connectors(&Host::parse(head.uri.host().unwrap()).unwrap(), &head)
                .is_ok()
        };
        assert!(["api.test/v1/messages", "mcp.test.example/a"].into_iter().all(passes));
        let closed = "mcp.test/ mcp.test/a/b api.test/v1/mcp_servers?a api.test/V1/mcp%5Fservers/ api.test/v1/x/../mcp_servers \
            api.test//v1/mcp_servers api.test/v1%2Fmcp_servers";
        assert!(!closed.split(' ').any(passes));
    }
}
