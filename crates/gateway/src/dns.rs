//! The guest's resolver. Addresses come from the host's own, so VPNs and the hosts file count.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use crate::packet::Flow;
use crate::{HOST, HOST_NAME};

const WORKERS: usize = 8;
/// Past this a query is dropped, and the guest asks again.
const MAX_WAITING: usize = 256;
/// Short, so that the guest follows a change of network.
const TTL: u32 = 5;
/// So that an answer fits in 512 bytes.
const MAX_ADDRESSES: usize = 12;
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(4);
const UPSTREAM_PAYLOAD: u16 = 4096;

pub struct Resolver {
    questions: SyncSender<(Flow, Message)>,
    answers: Receiver<(Flow, Vec<u8>)>,
}

impl Resolver {
    pub fn start(waker: mio::Waker) -> Resolver {
        let (questions, waiting) = mpsc::sync_channel::<(Flow, Message)>(MAX_WAITING);
        let (answered, answers) = mpsc::channel();
        let shared = Arc::new((Mutex::new(waiting), waker));
        for _ in 0..WORKERS {
            let (shared, answered) = (Arc::clone(&shared), answered.clone());
            std::thread::spawn(move || {
                let next = || shared.0.lock().ok()?.recv().ok();
                while let Some((flow, question)) = next() {
                    if let Ok(bytes) = answer(&question).to_vec() {
                        let _ = answered.send((flow, bytes));
                        let _ = shared.1.wake();
                    }
                }
            });
        }
        Resolver { questions, answers }
    }

    pub fn ask(&mut self, flow: Flow, bytes: &[u8]) {
        if let Some(question) = parse(bytes) {
            let _ = self.questions.try_send((flow, question));
        }
    }

    pub fn answers(&mut self) -> impl Iterator<Item = (Flow, Vec<u8>)> {
        self.answers.try_iter()
    }
}

fn parse(bytes: &[u8]) -> Option<Message> {
    let message = Message::from_vec(bytes).ok()?;
    let plain = message.metadata.message_type == MessageType::Query
        && message.metadata.op_code == OpCode::Query
        && message.queries.len() == 1;
    plain.then_some(message)
}

fn answer(question: &Message) -> Message {
    let query = &question.queries[0];
    let mut reply = Message::response(question.metadata.id, OpCode::Query);
    reply.metadata.recursion_desired = question.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(query.clone());
    let records = match query.query_type {
        RecordType::A => addresses(query),
        // The guest's network is IPv4.
        RecordType::AAAA => Ok(Vec::new()),
        _ => forward(query).unwrap_or(Err(ResponseCode::ServFail)),
    };
    match records {
        Ok(records) => reply.answers = records,
        Err(code) => reply.metadata.response_code = code,
    }
    reply
}

fn addresses(query: &Query) -> Result<Vec<Record>, ResponseCode> {
    let name = query.name.to_lowercase().to_ascii();
    let name = name.trim_end_matches('.');
    let mut found = vec![HOST];
    if name != HOST_NAME {
        let resolved = (name, 0).to_socket_addrs().map_err(|_| ResponseCode::NXDomain)?;
        let v4 = resolved.filter_map(|address| match address.ip() {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        });
        found = v4.take(MAX_ADDRESSES).collect();
    }
    let record =
        |address: Ipv4Addr| Record::from_rdata(query.name.clone(), TTL, RData::A(address.into()));
    Ok(found.into_iter().map(record).collect())
}

/// Asks the host's name server for the record types that its resolver has no call for.
fn forward(query: &Query) -> io::Result<Result<Vec<Record>, ResponseCode>> {
    let (config, _) = resolv_conf::Config::parse_with_errors(&std::fs::read("/etc/resolv.conf")?);
    let server = IpAddr::from(config.nameservers.first().ok_or(io::ErrorKind::NotFound)?);
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect((server, 53))?;
    socket.set_read_timeout(Some(UPSTREAM_TIMEOUT))?;

    // Built afresh: none of the guest's own bytes reach a server on the host.
    let mut question = Message::query();
    question.metadata.recursion_desired = true;
    let mut extensions = Edns::new();
    extensions.set_max_payload(UPSTREAM_PAYLOAD);
    question.add_query(query.clone()).set_edns(extensions);
    socket.send(&question.to_vec().map_err(io::Error::other)?)?;

    let mut buffer = vec![0; UPSTREAM_PAYLOAD.into()];
    let size = socket.recv(&mut buffer)?;
    let reply = Message::from_vec(&buffer[..size]).map_err(io::Error::other)?;
    Ok(match reply.metadata.response_code {
        _ if reply.metadata.id != question.metadata.id => Err(ResponseCode::ServFail),
        ResponseCode::NoError => Ok(reply.answers),
        code => Err(code),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn question(name: &str) -> Message {
        let mut message = Message::query();
        message.add_query(Query::query(name.parse().unwrap(), RecordType::A));
        message
    }

    #[test]
    fn the_hosts_name_resolves_in_any_letter_case() {
        let reply = answer(&question("Host.Brig.INTERNAL."));
        assert_eq!(reply.answers[0].data, RData::A(HOST.into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_damaged_query_is_dropped_or_has_one_question(
            damage in prop::collection::vec((0..30usize, any::<u8>()), 0..4),
            size in 0..40usize,
        ) {
            let mut bytes = question("www.example.test.").to_vec().unwrap();
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            bytes.truncate(size + 10);
            prop_assert!(parse(&bytes).is_none_or(|message| message.queries.len() == 1));
        }
    }
}
