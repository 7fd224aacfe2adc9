//! The guest's resolver. A name is judged before anything on the host is asked about it.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};

use brig_dns::lookup::{self, Found};
use brig_dns::wire::{self, parse, records};
use brig_egress::{Host, Refusal, Target, Verdict};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{Record, RecordType};

use crate::addresses::HOST;
use crate::gate::Gate;
use crate::names::{self, MAX_ENTRIES};
use crate::packet::Flow;
use crate::switch::SwitchPort;
use brig_egress::HOST_NAME;

const WORKERS: usize = 16;
const MAX_WAITING: usize = 2048;
/// The TTL of answers. It is short, so that the guest follows a change of network.
const TTL: u32 = 5;
/// The most addresses in an answer, so that it fits in 512 bytes.
const MAX_ADDRESSES: usize = 12;

/// Where a question came from, and so where its answer goes: a UDP flow or a TCP connection.
#[derive(Clone, Copy)]
pub enum Client {
    Datagram(Flow),
    Stream(Flow),
}

/// Whom a lookup is for.
enum Asker {
    Guest(Client, Box<Message>),
    /// A connection to a stand-in, whose name was allowed only after the guest had asked for it.
    Connection(Flow),
}

/// A connection with the addresses of its name, or with `None` if the name has none.
pub type Resolved = (Flow, Option<Vec<IpAddr>>);

struct Job {
    asker: Asker,
    kind: RecordType,
    name: Host,
    is_proxied: bool,
}

enum Outcome {
    /// The addresses that the guest can be given, then all that the host can dial.
    Addresses(Vec<Ipv4Addr>, Vec<IpAddr>),
    Records(Found<Record>),
}

/// Answers the guest's DNS questions. Worker threads make the blocking lookups on the host.
pub struct Resolver {
    jobs: SyncSender<Job>,
    done: Receiver<(Job, Outcome)>,
    ready: Vec<(Client, Vec<u8>)>,
    resolved: Vec<Resolved>,
    switch_port: Option<SwitchPort>,
}

impl Resolver {
    pub fn start(waker: mio::Waker, switch_port: Option<SwitchPort>) -> Resolver {
        let (jobs, waiting) = mpsc::sync_channel::<Job>(MAX_WAITING);
        let (finished, done) = mpsc::channel();
        let shared = Arc::new((Mutex::new(waiting), waker));
        for _ in 0..WORKERS {
            let shared = Arc::clone(&shared);
            let finished = finished.clone();
            std::thread::spawn(move || {
                let next = || shared.0.lock().ok()?.recv().ok();
                while let Some(job) = next() {
                    let outcome = job.run();
                    // Sending and waking fail only when the gateway is ending.
                    let _ = finished.send((job, outcome));
                    let _ = shared.1.wake();
                }
            });
        }
        Resolver { jobs, done, ready: Vec::new(), resolved: Vec::new(), switch_port }
    }

    /// Judges a DNS question, and answers it or queues it for a worker. [`Resolver::answers`] returns the reply.
    pub fn ask(&mut self, client: Client, bytes: &[u8], gate: &mut Gate) {
        let Some(question) = parse(bytes) else { return };
        let kind = question.queries[0].query_type;
        let Some(name) = Host::from_labels(question.queries[0].name.iter()) else {
            return self.reply(client, &question, Err(ResponseCode::NXDomain));
        };
        let peer = || {
            self.switch_port.as_ref().filter(|_| !gate.rules.policy.is_bound())?.find(name.as_str())
        };
        if let Some(own) = (name.as_str() == HOST_NAME).then_some(HOST).or_else(peer) {
            return self.reply(client, &question, Ok(records(&question, TTL, [own])));
        }
        let verdict = gate.rules.judge(Target::lookup(&name));
        if !verdict.allowed && verdict.refusal != Refusal::Final {
            // The name gets a stand-in and no lookup. A connection to that can wait for the user, or be told why not.
            return match kind {
                RecordType::A => {
                    let given = gate.names.stand_in(&name, None).map(|address| vec![address]);
                    self.reply_with(client, &question, &name, given, gate)
                }
                _ => self.reply(client, &question, Ok(Vec::new())),
            };
        }
        // An allowed address lookup is not counted here, since its connection will be. Reverse lookups are only noise.
        let is_news = kind != RecordType::AAAA && !name.as_str().ends_with(".arpa");
        if is_news && !(verdict.allowed && kind == RecordType::A) {
            gate.count_lookup(&name, &verdict);
        }
        if !verdict.allowed {
            // The answer is NXDOMAIN, because musl waits out its time limit on REFUSED.
            return self.reply(client, &question, Err(ResponseCode::NXDomain));
        } else if kind == RecordType::AAAA {
            // The answer is empty, since the guest's network has only IPv4.
            return self.reply(client, &question, Ok(Vec::new()));
        }
        gate.note_lookup(&name);
        self.queue(Asker::Guest(client, question.into()), kind, name, gate);
    }

    /// Looks up the name of a connection that the gate has allowed. [`Resolver::take_resolved`] returns the outcome.
    pub fn look_up(&mut self, flow: Flow, name: Host, gate: &mut Gate) {
        gate.note_lookup(&name);
        self.queue(Asker::Connection(flow), RecordType::A, name, gate);
    }

    fn queue(&mut self, asker: Asker, kind: RecordType, name: Host, gate: &mut Gate) {
        let is_proxied = [(443, false), (80, true)]
            .iter()
            .any(|(port, plain)| gate.proxies.route(name.as_str(), *port, *plain).is_some());
        if let Err(TrySendError::Full(job)) =
            self.jobs.try_send(Job { asker, kind, name, is_proxied })
        {
            let why = format!("{MAX_WAITING} lookups are waiting");
            gate.count_lookup(&job.name, &Verdict::refuse(why, None));
            self.finish(job, Outcome::Records(Err(ResponseCode::ServFail)), gate);
        }
    }

    /// Returns the replies that are ready, and records in the gate which name each of their addresses was given for.
    pub fn answers(&mut self, gate: &mut Gate) -> Vec<(Client, Vec<u8>)> {
        while let Ok((job, outcome)) = self.done.try_recv() {
            self.finish(job, outcome, gate);
        }
        std::mem::take(&mut self.ready)
    }

    /// The connections whose lookups had ended by the last [`Resolver::answers`].
    pub fn take_resolved(&mut self) -> Vec<Resolved> {
        std::mem::take(&mut self.resolved)
    }

    fn finish(&mut self, Job { asker, name, .. }: Job, outcome: Outcome, gate: &mut Gate) {
        match (asker, outcome) {
            (Asker::Connection(flow), Outcome::Addresses(_, all)) => {
                self.resolved.push((flow, Some(all)))
            }
            (Asker::Connection(flow), Outcome::Records(_)) => self.resolved.push((flow, None)),
            (Asker::Guest(client, question), Outcome::Records(found)) => {
                self.reply(client, &question, found)
            }
            (Asker::Guest(client, question), Outcome::Addresses(usable, all)) => {
                let given = match usable.is_empty() {
                    true => gate.names.stand_in(&name, Some(all)).map(|address| vec![address]),
                    false => usable
                        .into_iter()
                        .map(|address| gate.names.remember(&name, address))
                        .collect(),
                };
                self.reply_with(client, &question, &name, given, gate);
            }
        }
    }

    /// Replies with the addresses that were `given` for `name`, which are `None` if the table of names is full.
    fn reply_with(
        &mut self,
        client: Client,
        question: &Message,
        name: &Host,
        given: Option<Vec<Ipv4Addr>>,
        gate: &mut Gate,
    ) {
        let found = given.map(|given| records(question, TTL, given)).ok_or_else(|| {
            let why = format!("{MAX_ENTRIES} addresses were looked up within two minutes");
            gate.count_lookup(name, &Verdict::refuse(why, None));
            ResponseCode::ServFail
        });
        self.reply(client, question, found);
    }

    fn reply(&mut self, client: Client, question: &Message, found: Found<Record>) {
        self.ready.extend(
            wire::response(question, found, matches!(client, Client::Stream(_)))
                .map(|bytes| (client, bytes)),
        );
    }
}

impl Job {
    fn run(&self) -> Outcome {
        let mut all = match self.kind {
            RecordType::A if self.is_proxied => {
                return Outcome::Addresses(Vec::new(), lookup::addresses_if_known(&self.name));
            }
            RecordType::A => match lookup::addresses(&self.name) {
                Ok(all) => all,
                Err(code) => return Outcome::Records(Err(code)),
            },
            kind => return Outcome::Records(lookup::records(&self.name, kind)),
        };
        let is_routed = |address: &IpAddr| lookup::datagram_socket((*address, 9).into()).is_ok();
        if all.iter().any(is_routed) {
            all.retain(is_routed);
        }
        let usable = all.iter().filter_map(|address| match address {
            IpAddr::V4(address) => Some(*address).filter(|address| !names::is_reserved(*address)),
            IpAddr::V6(_) => None,
        });
        Outcome::Addresses(
            usable.take(MAX_ADDRESSES).collect(),
            all.into_iter().take(MAX_ADDRESSES).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::op::Query;
    use hickory_proto::rr::RData;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::traffic_log::TrafficLog;
    use crate::{RESOLVER, Setup};

    /// The replies of a resolver whose gate is closed, and whether the host was to be asked.
    fn ask(name: &str, damage: impl FnOnce(&mut Vec<u8>)) -> (Vec<Message>, bool) {
        ask_under(|_| (), name, RecordType::A, damage)
    }

    fn ask_under(
        set_up: fn(&mut Gate),
        name: &str,
        kind: RecordType,
        damage: impl FnOnce(&mut Vec<u8>),
    ) -> (Vec<Message>, bool) {
        let mut question = Message::query();
        question.add_query(Query::query(name.parse().unwrap(), kind));
        let mut bytes = question.to_vec().unwrap();
        damage(&mut bytes);
        let mut gate = Gate::new(
            TrafficLog::open(
                &Setup { traffic: "/nonexistent".into(), switch_port: None },
                std::io::sink(),
            )
            .unwrap(),
        );
        set_up(&mut gate);
        let (jobs, waiting) = mpsc::sync_channel(1);
        let (_, done) = mpsc::channel();
        let mut resolver =
            Resolver { jobs, done, ready: Vec::new(), resolved: Vec::new(), switch_port: None };
        resolver.ask(Client::Datagram(Flow { guest_port: 1, remote: RESOLVER }), &bytes, &mut gate);
        let replies = resolver
            .answers(&mut gate)
            .into_iter()
            .map(|(_, bytes)| Message::from_vec(&bytes).unwrap());
        (replies.collect(), waiting.try_recv().is_ok())
    }

    #[test]
    fn the_hosts_name_resolves_in_any_letter_case() {
        assert_eq!(ask("Host.Brig.INTERNAL.", |_| {}).0[0].answers[0].data, RData::A(HOST.into()));
    }

    #[test]
    fn a_name_that_is_not_allowed_yet_is_not_looked_up() {
        let asking = |gate: &mut Gate| {
            (gate.rules.policy, gate.rules.access.asks) = (Default::default(), true)
        };
        for kind in [RecordType::A, RecordType::AAAA, RecordType::TXT, RecordType::SRV] {
            let (replies, was_resolved) = ask_under(asking, "secret.a.test.", kind, |_| {});
            assert!(!was_resolved, "{kind}");
            assert_eq!(replies[0].answers.len(), usize::from(kind == RecordType::A));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn no_damaged_query_gets_past_a_closed_gate(
            damage in prop::collection::vec((0..26usize, any::<u8>()), 0..4),
            size in 20..40usize,
        ) {
            let (replies, was_resolved) = ask("www.arpa.", |bytes| {
                damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
                bytes.truncate(size);
            });
            prop_assert!(!was_resolved && replies.iter().all(|reply| reply.answers.is_empty()));
        }
    }
}
