//! The guest's requests. Each must be of a kind that the plan has, within its rate, and parse.

use std::io::{self, Cursor};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use brig_base::sync::locked;
use brig_base::{ResultExt, tool};
use brig_protocol::{
    Answer, MAX_GUEST_FRAME, Request, RequestKind, ToGuest, read_frame, write_frame,
};
use brig_requests::Parsed;
use brig_runtime::requests::{Handled, Prompt};
use brig_unix::process::helper;

use super::gateway::Gateway;
use super::links;
use super::listeners::Listeners;
use super::rate_limiter::RateLimiter;
use super::router::Router;
use crate::{journal, process};

const PARSE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Requests {
    pub listeners: Listeners,
    allowed: Mutex<Vec<RequestKind>>,
    gateway: Option<Gateway>,
    journal: PathBuf,
}

/// How many a minute may have. Each link interrupts the user, and a rebase signs many commits.
fn rate(kind: RequestKind) -> usize {
    match kind {
        RequestKind::Link => 10,
        RequestKind::Signature => 1200,
    }
}

impl Requests {
    /// `queues` has one for each kind, so that a signature need not queue behind a link.
    pub fn start(
        allowed: Vec<RequestKind>,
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
            let (requests, router) = (Arc::clone(&requests), Arc::clone(router));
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

    pub fn allow(&self, kinds: Vec<RequestKind>) -> Result<(), String> {
        let closes = self.gateway.as_ref().filter(|_| !kinds.contains(&RequestKind::Link));
        *locked(&self.allowed) = kinds;
        closes.map_or(Ok(()), |gateway| gateway.keep_callbacks(Duration::ZERO, None))
    }

    fn answer(&self, request: Request, limiter: &mut RateLimiter) -> Answer {
        let (kind, mut subject) = (request.kind, String::new());
        let was_over = limiter.is_over;
        let answer = match limiter.admits(rate(kind)) {
            true => self.carry_out(request, &mut subject),
            false => Err(format!("it is over the limit of {} a minute", rate(kind))),
        };
        // A flood leaves one line, and so pushes no others out of the record.
        if !(was_over && limiter.is_over) {
            let handled = Handled { kind, subject, refusal: answer.as_ref().err().cloned() };
            journal::append(&self.journal, &handled).or_log("record a request");
        }
        answer
    }

    fn carry_out(&self, request: Request, subject: &mut String) -> Answer {
        if !locked(&self.allowed).contains(&request.kind) {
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
