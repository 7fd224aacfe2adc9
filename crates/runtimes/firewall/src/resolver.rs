//! Answers the guest's DNS on the bridge's address.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use brig_dns::{lookup, wire};
use brig_egress::{Host, Target, Verdict};
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;

use crate::daemon::Daemon;

const WORKERS: usize = 8;
const TTL: u32 = 60;
/// How long the addresses in an answer stay in the table.
const PINNED: Duration = Duration::from_secs(120);
const STREAM_PATIENCE: Duration = Duration::from_secs(5);
const LOG_PERIOD: Duration = Duration::from_secs(30);
const LOG_LINES: usize = 20;
const MAX_LOG: usize = 4 << 20;

struct Resolver {
    daemon: &'static Daemon,
    datagrams: UdpSocket,
    streams: TcpListener,
    log: Mutex<Log>,
}

struct Log {
    since: Instant,
    names: HashSet<Host>,
    size: usize,
}

/// Starts the threads that answer DNS queries over UDP and TCP, and returns.
pub fn serve(daemon: &'static Daemon, datagrams: UdpSocket, streams: TcpListener) {
    let log = Mutex::new(Log { since: Instant::now(), names: HashSet::new(), size: 0 });
    let resolver = &*Box::leak(Box::new(Resolver { daemon, datagrams, streams, log }));
    for _ in 0..WORKERS {
        thread::spawn(|| {
            loop {
                // An error can be ignored, since the guest repeats a query that gets no answer.
                let _ = resolver.take_datagram();
            }
        });
        thread::spawn(|| {
            resolver
                .streams
                .incoming()
                .flatten()
                // A connection that fails affects no other.
                .for_each(|stream| drop(resolver.take_stream(stream)))
        });
    }
}

impl Resolver {
    fn take_datagram(&self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        let (size, from) = self.datagrams.recv_from(&mut buffer)?;
        self.answer(&buffer[..size], from, false)
            .map_or(Ok(0), |answer| self.datagrams.send_to(&answer, from))
            .map(drop)
    }

    fn take_stream(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(STREAM_PATIENCE))?;
        stream.set_write_timeout(Some(STREAM_PATIENCE))?;
        loop {
            let mut size = [0; 2];
            stream.read_exact(&mut size)?;
            let mut question = vec![0; u16::from_be_bytes(size).into()];
            stream.read_exact(&mut question)?;
            let Some(answer) = self.answer(&question, stream.peer_addr()?, true) else {
                return Ok(());
            };
            stream.write_all(&wire::framed(&answer))?;
        }
    }

    fn answer(&self, bytes: &[u8], from: SocketAddr, is_stream: bool) -> Option<Vec<u8>> {
        let setup = &self.daemon.setup;
        // Other containers in the namespace can reach this address, and must not open the table.
        let is_ours =
            matches!(from, SocketAddr::V4(from) if setup.bridge.subnet.contains(from.ip()));
        let question = wire::parse(bytes).filter(|_| is_ours)?;
        let Some(name) = Host::from_labels(question.queries[0].name.iter()) else {
            return wire::response(&question, Err(ResponseCode::Refused), is_stream);
        };
        let verdict = setup.filter.judge(Target::lookup(&name));
        if !verdict.allowed {
            self.note(&name, &verdict);
        }
        // Under default allow, a denied name is resolved so that its addresses can be closed.
        let found = match question.queries[0].query_type {
            _ if !verdict.allowed && setup.filter.closed_by.is_some() => Err(ResponseCode::Refused),
            RecordType::A => {
                self.daemon.resolve(&name, PINNED).map(|all| wire::records(&question, TTL, all))
            }
            RecordType::AAAA => Ok(Vec::new()),
            _ if !verdict.allowed => Err(ResponseCode::Refused),
            kind => lookup::records(&name, kind),
        };
        wire::response(&question, found, is_stream)
    }

    fn note(&self, name: &Host, verdict: &Verdict) {
        let Ok(mut log) = self.log.lock() else { return };
        if log.since.elapsed() > LOG_PERIOD {
            (log.since, log.names) = (Instant::now(), HashSet::new());
        }
        let fix: String = verdict.fix.iter().map(|fix| format!("; `{fix}` allows it")).collect();
        let line = format!("refused dns {name}: {}{fix}\n", verdict.rule);
        if log.names.len() < LOG_LINES
            && log.size + line.len() <= MAX_LOG
            && log.names.insert(name.clone())
        {
            log.size += line.len();
            // A full disk must not stop the resolver.
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}
