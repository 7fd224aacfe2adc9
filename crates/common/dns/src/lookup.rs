//! The calls that wait on the host's resolver.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use brig_egress::Host;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, Record, RecordType};

const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a lookup may take behind a proxy, where the host's resolver may never answer for the
/// world outside.
const PROXIED_TIMEOUT: Duration = Duration::from_secs(2);

/// The answers to a lookup, or the DNS error to reply with.
pub type Found<T> = Result<Vec<T>, ResponseCode>;

/// Looks a name up through the system's resolver, so VPNs and the hosts file count.
pub fn addresses(name: &Host) -> Found<IpAddr> {
    match (name.as_str(), 0).to_socket_addrs() {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        // The standard library keeps only `gai_strerror`'s words, which no locale changes here.
        Err(error)
            if ["not known", "No address"]
                .iter()
                .any(|words| error.to_string().contains(words)) =>
        {
            Err(ResponseCode::NXDomain)
        }
        Err(_) => Err(ResponseCode::ServFail),
    }
}

/// Looks up a name that a proxy will resolve, so that the rules can be applied to its addresses too. The list is empty
/// if the host has no answer in time.
pub fn addresses_if_known(name: &Host) -> Vec<IpAddr> {
    let (send, found) = mpsc::channel();
    let name = name.clone();
    // If the thread cannot start, the channel closes, which counts as no answer.
    let _ = std::thread::Builder::new().spawn(move || send.send(addresses(&name)));
    found.recv_timeout(PROXIED_TIMEOUT).ok().and_then(Result::ok).unwrap_or_default()
}

/// A UDP socket connected to `to`. That sends nothing, and fails where the host has no route.
pub fn datagram_socket(to: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(to).map(|()| socket)
}

/// Asks the host's name servers for the record types that its resolver has no call for.
pub fn records(name: &Host, kind: RecordType) -> Found<Record> {
    // The question is built afresh, so that none of the guest's own bytes reach a name server.
    let mut question = Message::query();
    question.metadata.recursion_desired = true;
    let name = Name::from_labels(name.as_str().split('.').map(str::as_bytes));
    question.add_query(Query::query(name.map_err(|_| ResponseCode::FormErr)?, kind));
    let config = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let servers = resolv_conf::Config::parse_with_errors(&config).0.nameservers;
    let reply = servers
        .iter()
        .find_map(|server| exchange(&question, (IpAddr::from(server), 53).into()).ok());
    match reply.filter(|reply| reply.metadata.id == question.metadata.id) {
        Some(reply) if reply.metadata.response_code == ResponseCode::NoError => Ok(reply.answers),
        reply => Err(reply.map_or(ResponseCode::ServFail, |reply| reply.metadata.response_code)),
    }
}

fn exchange(question: &Message, server: SocketAddr) -> io::Result<Message> {
    let question = question.to_vec().map_err(io::Error::other)?;
    let mut buffer = vec![0; u16::MAX.into()];
    let socket = datagram_socket(server)?;
    socket.set_read_timeout(Some(UPSTREAM_TIMEOUT))?;
    socket.send(&question)?;
    let size = socket.recv(&mut buffer)?;
    if let Some(reply) =
        Message::from_vec(&buffer[..size]).ok().filter(|reply| !reply.metadata.truncation)
    {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect_timeout(&server, UPSTREAM_TIMEOUT)?;
    let mut size = [0; 2];
    stream.set_read_timeout(Some(UPSTREAM_TIMEOUT))?;
    stream.write_all(&crate::wire::framed(&question))?;
    stream.read_exact(&mut size)?;
    let reply = &mut buffer[..u16::from_be_bytes(size).into()];
    stream.read_exact(reply)?;
    Message::from_vec(reply).map_err(io::Error::other)
}
