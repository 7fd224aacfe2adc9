//! Handles the guest's requests. Each must be of a kind that the plan allows, stay within its rate limit, and parse.

use std::io::{self, Cursor};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use brig_base::sync::locked;
use brig_base::{ResultExt, tool};
use brig_protocol::{
    Answer, ByteBuf, Input, MAX_GUEST_FRAME, Output, Request, RequestKind, ToGuest, read_frame,
    write_frame,
};
use brig_requests::Parsed;
use brig_runtime::requests::{Handled, Kind, Prompt};
use brig_unix::process::helper;

use super::gateway::Gateway;
use super::links;
use super::listeners::Listeners;
use super::rate_limiter::RateLimiter;
use super::router::Router;
use crate::{journal, process};

const PARSE_TIMEOUT: Duration = Duration::from_secs(30);
const PASTE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Requests {
    pub listeners: Listeners,
    allowed: Mutex<Vec<Kind>>,
    gateway: Option<Gateway>,
    journal: PathBuf,
}

/// How many requests of a kind the guest may make in a minute. Links get few, since each interrupts the user.
/// Signatures get many, since a rebase signs many commits.
fn rate(kind: RequestKind) -> usize {
    match kind {
        RequestKind::Link => 10,
        RequestKind::Signature => 1200,
    }
}

fn kind_of(request: RequestKind) -> Kind {
    match request {
        RequestKind::Link => Kind::Link,
        RequestKind::Signature => Kind::Signature,
    }
}

impl Requests {
    /// Starts a thread for each of `queues`. There is one queue for each kind of request, so that a signature
    /// need not wait behind a link.
    pub fn start(
        allowed: Vec<Kind>,
        gateway: Option<Gateway>,
        journal: PathBuf,
        router: &Arc<Router>,
        queues: Vec<Receiver<Request>>,
    ) -> Arc<Requests> {
        let requests = Arc::new(Requests {
            listeners: Listeners::default(),
            allowed: allowed.into(),
            gateway,
            journal,
        });
        for queue in queues {
            let requests = Arc::clone(&requests);
            let router = Arc::clone(router);
            thread::spawn(move || {
                let mut limiter = RateLimiter::default();
                queue.iter().try_for_each(|request| {
                    router.send(&ToGuest::Answer(
                        request.kind,
                        requests.answer(request, &mut limiter),
                    ))
                })
            });
        }
        requests
    }

    /// Sets the kinds of request that are allowed. If links are not among them, their callback ports are closed.
    pub fn allow(&self, kinds: Vec<Kind>) -> Result<(), String> {
        let closes = self.gateway.as_ref().filter(|_| !kinds.contains(&Kind::Link));
        *locked(&self.allowed) = kinds;
        closes.map_or(Ok(()), |gateway| gateway.update_callbacks(Duration::ZERO, None))
    }

    pub fn allows(&self, kind: Kind) -> bool {
        locked(&self.allowed).contains(&kind)
    }

    fn record(&self, kind: Kind, subject: String, refusal: Option<&String>) {
        journal::append(&self.journal, &Handled { kind, subject, refusal: refusal.cloned() })
            .or_log("record a request");
    }

    /// Gives the guest an image of the user's, and returns its path there.
    pub fn paste(&self, name: String, image: ByteBuf, router: &Router) -> Result<String, String> {
        if !self.allows(Kind::Image) {
            return Err("it has no --clipboard".into());
        }
        let path = format!(
            "/tmp/pasted-{:08x}/{name}",
            getrandom::u32().map_err(|error| error.to_string())?
        );
        self.record(Kind::Image, name, None);
        match router.ask(Input::Paste(path.clone(), image), PASTE_TIMEOUT) {
            Some(Output::Exited(0)) => Ok(path),
            _ => Err("the guest did not write it".into()),
        }
    }

    fn answer(&self, request: Request, limiter: &mut RateLimiter) -> Answer {
        let kind = request.kind;
        let mut subject = String::new();
        let was_over = limiter.is_over;
        let answer = match limiter.admits(rate(kind)) {
            true => self.carry_out(request, &mut subject),
            false => Err(format!("it is over the limit of {} a minute", rate(kind))),
        };
        // A flood of requests over the limit leaves one line, so that it pushes no others out of the journal.
        if !(was_over && limiter.is_over) {
            self.record(kind_of(kind), subject, answer.as_ref().err());
        }
        answer
    }

    fn carry_out(&self, request: Request, subject: &mut String) -> Answer {
        if !self.allows(kind_of(request.kind)) {
            return Err(match request.kind {
                RequestKind::Link => "this sandbox opens no links; --browser lets it",
                RequestKind::Signature => "this sandbox has no commits signed; --sign lets it",
            }
            .into());
        }
        let parsed = parse_confined(&request)
            .map_err(|error| format!("the host cannot parse it: {error}"))?;
        self.listeners.ask(&match (request.kind, parsed?) {
            (RequestKind::Link, Parsed::Link(link)) => {
                *subject = link.without_query();
                Prompt::Link(links::judge(link, self.gateway.as_ref())?)
            }
            (RequestKind::Signature, Parsed::Commit(commit)) => {
                subject.clone_from(&commit.subject);
                Prompt::Signature(commit, request.content)
            }
            _ => return Err("the host cannot parse it".into()),
        })
    }
}

fn parse_confined(request: &Request) -> io::Result<Result<Parsed, String>> {
    let mut frame = Vec::new();
    write_frame(&mut frame, request)?;
    let output = tool::output_within(&mut helper(process::PARSER), &frame, PARSE_TIMEOUT)?;
    read_frame(Cursor::new(output.stdout), MAX_GUEST_FRAME)
}
