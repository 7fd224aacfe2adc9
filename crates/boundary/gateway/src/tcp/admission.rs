//! What becomes of a SYN: it is dialled, refused, or held while the user is asked or its name is looked up.

use std::net::IpAddr;

use brig_egress::{Host, Question, Subject, Transport};

use super::dial::Dial;
use super::refusal::{self, MAX_REFUSALS, Refusal};
use super::{Connections, MAX_CONNECTIONS, Pending};
use crate::gate::{Admitted, Decision, Gate};
use crate::link::Link;
use crate::packet::Flow;
use crate::poll::Watcher;

/// The most connections that wait for the user, and the most questions among them. Further ones are refused.
const MAX_WAITING: usize = 1024;
const MAX_QUESTIONS: usize = 64;

/// A connection that the guest has begun, and that nothing has answered yet.
pub struct Attempt {
    pub flow: Flow,
    pub syn: Vec<u8>,
    pub admitted: Admitted,
}

/// The parts of the gateway that an attempt needs.
pub struct Surroundings<'a> {
    pub gate: &'a mut Gate,
    pub watcher: &'a mut Watcher,
    pub link: &'a mut Link,
}

impl Connections {
    pub(super) fn admit(&mut self, flow: Flow, syn: Vec<u8>, around: &mut Surroundings<'_>) {
        match around.gate.locate(Transport::Tcp, flow.remote) {
            Some(admitted) => self.decide(Attempt { flow, syn, admitted }, true, around),
            None => self.reset(flow, syn, around.link),
        }
    }

    fn decide(&mut self, attempt: Attempt, may_ask: bool, around: &mut Surroundings<'_>) {
        self.flows.insert(attempt.flow, true);
        match around.gate.decide(&attempt.admitted) {
            Decision::Allowed => match attempt.admitted.name_to_look_up().cloned() {
                Some(name) if !self.is_full() => {
                    self.lookups.push((attempt.flow, name));
                    self.resolving.insert(attempt.flow, attempt);
                }
                _ => self.dial(attempt, around),
            },
            Decision::Ask(question) if may_ask && self.has_room_for(&question) => {
                let subject = question.subject.clone();
                if !self.is_asked(&subject) {
                    self.new_questions.push(question);
                }
                self.waiting.push((subject, attempt));
            }
            _ => self.refuse(attempt, around),
        }
    }

    fn is_asked(&self, subject: &Subject) -> bool {
        self.waiting.iter().any(|(asked, _)| asked == subject)
    }

    fn has_room_for(&self, question: &Question) -> bool {
        let mut subjects = Vec::new();
        for (subject, _) in &self.waiting {
            subjects.extend((!subjects.contains(&subject)).then_some(subject));
        }
        self.waiting.len() < MAX_WAITING
            && (subjects.len() < MAX_QUESTIONS || subjects.contains(&&question.subject))
    }

    fn dial(
        &mut self,
        attempt: Attempt,
        Surroundings { gate, watcher, link }: &mut Surroundings<'_>,
    ) {
        let Attempt { flow, syn, admitted } = attempt;
        if self.is_full() {
            gate.refuse(&admitted, format!("{MAX_CONNECTIONS} connections are open"));
            return self.reset(flow, syn, link);
        }
        match Dial::start(&admitted, gate.proxy_for(&admitted), &mut self.proxies, watcher) {
            Ok((token, dial)) => {
                _ = self.dialling.insert(token, Pending { flow, syn, admitted, dial })
            }
            Err(error) => {
                gate.failed(&admitted, error);
                self.reset(flow, syn, link);
            }
        }
    }

    fn refuse(&mut self, Attempt { flow, syn, admitted }: Attempt, around: &mut Surroundings<'_>) {
        let port = flow.remote.port();
        let text = around.gate.record_refusal(&admitted);
        match text.filter(|_| refusal::may_be_web(port) && self.refusals.len() < MAX_REFUSALS) {
            Some(text) => {
                let socket = self.accept(refusal::socket(), flow, syn, around.link);
                self.refusals.insert(flow, Refusal::new(socket, port, text));
            }
            None => self.reset(flow, syn, around.link),
        }
    }

    /// Lets those waiting connections go on, or refuses them, that the rules now decide.
    pub fn reconsider(&mut self, around: &mut Surroundings<'_>) {
        let is_decided = |(_, attempt): &mut (Subject, Attempt)| {
            !matches!(around.gate.decide(&attempt.admitted), Decision::Ask(_))
        };
        for (_, attempt) in Vec::from_iter(self.waiting.extract_if(.., is_decided)) {
            self.decide(attempt, false, around);
        }
    }

    /// Ends the wait of the connections that ask about `subject`. They go on if `allows`, and are else refused.
    pub fn end_wait(&mut self, subject: &Subject, allows: bool, around: &mut Surroundings<'_>) {
        let ended = Vec::from_iter(self.waiting.extract_if(.., |(asked, _)| asked == subject));
        for (subject, mut attempt) in ended {
            if allows {
                attempt.admitted.allow_once(subject);
            }
            self.decide(attempt, false, around);
        }
    }

    /// Goes on with a connection whose name has been looked up. `found` is `None` if the name has no address.
    pub fn resolved(
        &mut self,
        flow: Flow,
        found: Option<Vec<IpAddr>>,
        around: &mut Surroundings<'_>,
    ) {
        let Some(mut attempt) = self.resolving.remove(&flow) else { return };
        match found.map(|addresses| around.gate.set_addresses(&mut attempt.admitted, addresses)) {
            Some(true) => return self.decide(attempt, true, around),
            Some(false) => {}
            None => around.gate.failed(&attempt.admitted, "the name has no address"),
        }
        self.reset(flow, attempt.syn, around.link);
    }

    /// The names to look up for connections that may go on.
    pub fn take_lookups(&mut self) -> Vec<(Flow, Host)> {
        std::mem::take(&mut self.lookups)
    }

    /// The questions for the user that have come up.
    pub fn take_questions(&mut self) -> Vec<Question> {
        std::mem::take(&mut self.new_questions)
    }
}
