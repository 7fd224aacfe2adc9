//! Decides whether each connection, datagram and lookup may leave the sandbox.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};

use brig_egress::{
    Access, Destination, Filter, Host, Proxies, Proxy, Question, Refusal, Ruleset, Subject, Target,
    Transport, Verdict, address,
};
use ipnet::IpNet;

use crate::addresses::{HOST, own_networks};
use crate::inspect::Claim;
use crate::names::{self, Names};
use crate::traffic_log::{Entry, TrafficLog};
use brig_egress::{HOST_NAME, LOOPBACK_NAMES};

const DNS_PORTS: [u16; 2] = [53, 853];
const QUIC_PORT: u16 = 443;
const MAX_CLAIMS: usize = 8;
/// The most names that are judged for one address. A wildcard domain can give it any number.
const MAX_NAMES: usize = 16;

/// Judges the guest's traffic by the rules, and records each verdict in the traffic log.
pub struct Gate {
    pub rules: Ruleset,
    /// The ports of the host's loopback that the guest may reach.
    pub host_ports: Vec<u16>,
    pub proxies: Proxies,
    /// The hosts that the secret proxy has a credential for, each on one port or on all.
    pub granted: HashSet<(String, Option<u16>)>,
    pub names: Names,
    pub traffic_log: TrafficLog,
    own_networks: fn() -> io::Result<Vec<IpNet>>,
}

/// What becomes of a new connection.
pub enum Decision {
    Allowed,
    /// It may wait for the user's answer to this question.
    Ask(Question),
    Refused,
}

/// A connection or flow that leads to no closed address, with all that is needed to judge it, now and again.
pub struct Admitted {
    protocol: Transport,
    remote: SocketAddrV4,
    /// The names that the guest looked up to get this address, the latest first.
    names: Vec<Host>,
    /// The real addresses to dial, each with whether it is on a local network. Empty for a name that only a proxy can
    /// resolve.
    addresses: Vec<(IpAddr, bool)>,
    /// False until the name behind a stand-in has been looked up.
    is_resolved: bool,
    /// What the user has allowed for this connection alone.
    once: Option<Subject>,
    /// The names that the guest gave inside the connection.
    claims: Vec<Claim>,
    entry: Option<Entry>,
}

impl Admitted {
    pub fn port(&self) -> u16 {
        self.remote.port()
    }

    /// The real addresses to dial, each with the port.
    pub fn targets(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().map(|(address, _)| SocketAddr::new(*address, self.port()))
    }

    /// The name to look up before the connection can be dialled, if there is one.
    pub fn name_to_look_up(&self) -> Option<&Host> {
        self.names.first().filter(|_| !self.is_resolved)
    }

    pub fn allow_once(&mut self, subject: Subject) {
        self.once = Some(subject);
    }

    fn destination(&self, name: Option<&Host>) -> Destination {
        let bare =
            if *self.remote.ip() == HOST { HOST_NAME.into() } else { self.remote.ip().to_string() };
        Destination {
            host: name.map_or(bare, Host::to_string),
            port: Some(self.port()),
            protocol: self.protocol,
        }
    }
}

impl Gate {
    pub fn new(traffic_log: TrafficLog) -> Gate {
        let (host_ports, proxies, granted, names) = Default::default();
        let rules = Ruleset { policy: Filter::sealed(), ..Ruleset::default() };
        Gate { rules, host_ports, proxies, granted, names, traffic_log, own_networks }
    }

    /// Judges a new flow that cannot wait for the user. This and the other methods record each refusal in the traffic log.
    pub fn admit(&mut self, protocol: Transport, remote: SocketAddrV4) -> Option<Admitted> {
        self.locate(protocol, remote).filter(|admitted| self.allows(admitted))
    }

    /// Finds where a new connection or flow leads. Returns nothing if that is closed to every guest.
    pub fn locate(&mut self, protocol: Transport, remote: SocketAddrV4) -> Option<Admitted> {
        let names = self.names.of(*remote.ip()).take(MAX_NAMES).cloned().collect();
        let mut admitted = Admitted {
            protocol,
            remote,
            names,
            addresses: Vec::new(),
            is_resolved: true,
            once: None,
            claims: Vec::new(),
            entry: None,
        };
        let addresses = match (*remote.ip(), admitted.names.first()) {
            (HOST, _) => {
                return Some(Admitted {
                    addresses: vec![
                        (Ipv4Addr::LOCALHOST.into(), false),
                        (Ipv6Addr::LOCALHOST.into(), false),
                    ],
                    ..admitted
                });
            }
            (address, _) if !names::is_reserved(address) => vec![address.into()],
            (_, Some(name)) => match self.names.behind(name) {
                Some(addresses) => addresses.to_vec(),
                None => return Some(Admitted { is_resolved: false, ..admitted }),
            },
            (_, None) => {
                self.refuse(&admitted, "nothing is there on the sandbox's network".into());
                return None;
            }
        };
        self.set_addresses(&mut admitted, addresses).then_some(admitted)
    }

    /// Gives a connection the real addresses to dial. Returns false if one is closed to every guest.
    pub fn set_addresses(&mut self, admitted: &mut Admitted, addresses: Vec<IpAddr>) -> bool {
        // The host's own addresses are listed each time, since they come and go with networks and VPNs.
        let checked = (self.own_networks)()
            .or(Err("the host's own addresses cannot be listed"))
            .and_then(|own| {
                // One closed address is enough to refuse the name, since a proxy would choose among the addresses itself.
                let checked = |to: IpAddr| {
                    address::closed(to, &own).map_or(Ok((to, address::is_local(to, &own))), Err)
                };
                addresses.into_iter().map(checked).collect()
            });
        match checked {
            Ok(addresses) => (admitted.addresses, admitted.is_resolved) = (addresses, true),
            Err(why) => {
                self.refuse(admitted, why.into());
                return false;
            }
        }
        true
    }

    /// Judges a new connection, and records nothing.
    pub fn decide(&self, admitted: &Admitted) -> Decision {
        let (_, verdict) = self.judge(admitted);
        let question = || {
            let (address, _) = admitted.addresses.first().copied().unzip();
            let name = self.name_of(admitted);
            let target = Target { name, address, port: Some(admitted.port()), is_local: false };
            let is_local = admitted.addresses.iter().any(|(_, is_local)| *is_local);
            let note = if is_local { "on your local network" } else { "" }.into();
            Some(Question { subject: Subject::Hosts(target.pattern()?), note })
        };
        match verdict {
            Verdict { allowed: true, .. } => Decision::Allowed,
            Verdict { refusal: Refusal::Unanswered, .. } => {
                question().map_or(Decision::Refused, Decision::Ask)
            }
            _ => Decision::Refused,
        }
    }

    /// Records the refusal of a new connection. Returns what to tell the guest, if the user can lift it by an answer.
    pub fn record_refusal(&mut self, admitted: &Admitted) -> Option<String> {
        let (destination, verdict) = self.judge(admitted);
        let why = match verdict.refusal {
            Refusal::Final => None,
            Refusal::ByUser => Some("the user has denied it"),
            Refusal::Unanswered => Some("the user has not allowed it yet"),
        };
        let text = why.map(|why| {
            Access::explain(
                &format!("the connection to {destination}"),
                why,
                verdict.fix.as_deref(),
            )
        });
        self.traffic_log.count(destination, &verdict);
        text
    }

    /// Judges an admitted connection again, by the rules as they are now.
    pub fn allows(&mut self, admitted: &Admitted) -> bool {
        let (destination, verdict) = self.judge(admitted);
        if !verdict.allowed {
            self.traffic_log.count(destination, &verdict);
        }
        verdict.allowed
    }

    /// Judges an admitted connection again, with a name that the guest has given inside it.
    pub fn allows_claim(&mut self, admitted: &mut Admitted, claim: Claim) -> bool {
        if admitted.claims.contains(&claim) {
            return true;
        } else if let Claim::Name(name) = &claim
            && !admitted.names.contains(name)
            && self.names.of(*admitted.remote.ip()).any(|known| known == name)
        {
            admitted.names.truncate(MAX_NAMES);
            admitted.names.insert(0, name.clone());
        }
        admitted.claims.truncate(MAX_CLAIMS);
        admitted.claims.insert(0, claim);
        self.allows(admitted)
    }

    fn judge(&self, admitted: &Admitted) -> (Destination, Verdict) {
        let port = admitted.port();
        if *admitted.remote.ip() == HOST {
            let verdict = match self.host_ports.contains(&port) {
                true => Verdict::allow("--host-port"),
                false => {
                    Verdict::refuse("that host port is closed", Some(format!("--host-port {port}")))
                }
            };
            return (admitted.destination(None), verdict);
        }
        let name = self.name_of(admitted);
        let verdict = self.verdict(name, admitted);
        let is_quic = (admitted.protocol, port) == (Transport::Udp, QUIC_PORT);
        let refusal = |why: &str| Verdict::refuse(why, None);
        if !verdict.allowed {
            return (admitted.destination(name), verdict);
        } else if verdict.by_name && DNS_PORTS.contains(&port) {
            return (admitted.destination(name), refusal("another DNS server needs a cidr rule"));
        } else if is_quic && (verdict.by_name || self.rules.denies_names()) {
            return (
                admitted.destination(name),
                refusal("QUIC hides the server's name; TCP takes its place"),
            );
        }
        for claim in &admitted.claims {
            let claimed = match claim {
                Claim::Unreadable if verdict.by_name => {
                    return (
                        admitted.destination(name),
                        refusal("its TLS hello or HTTP request cannot be read"),
                    );
                }
                Claim::Unreadable => continue,
                Claim::Address => None,
                Claim::Name(claimed) => Some(claimed),
            };
            let verdict = self.verdict(claimed, admitted);
            if !verdict.allowed {
                return (admitted.destination(claimed), verdict);
            } else if verdict.by_name
                && claimed.is_some_and(|claimed| !admitted.names.contains(claimed))
            {
                return (
                    admitted.destination(claimed),
                    refusal("it was sent to another name's address"),
                );
            }
        }
        (admitted.destination(name), verdict)
    }

    /// Picks among the names that share the address: the one that the guest gave, else one that is
    /// allowed.
    fn name_of<'a>(&self, admitted: &'a Admitted) -> Option<&'a Host> {
        let is_claimed = |name: &&Host| {
            admitted
                .claims
                .iter()
                .any(|claim| matches!(claim, Claim::Name(given) if given == *name))
        };
        let is_allowed = |name: &&Host| self.verdict(Some(name), admitted).allowed;
        let names = || admitted.names.iter();
        names().find(is_claimed).or_else(|| names().find(is_allowed)).or(names().next())
    }

    /// Judges each address, and returns the strictest verdict.
    fn verdict(&self, name: Option<&Host>, admitted: &Admitted) -> Verdict {
        let judge = |target: Target<'_>| match (self.rules.judge(target), &admitted.once) {
            (Verdict { refusal: Refusal::Unanswered, .. }, Some(Subject::Hosts(once)))
                if once.allows(target) =>
            {
                Verdict { by_name: once.is_for_names(), ..Verdict::allow("you allowed it once") }
            }
            (verdict, _) => verdict,
        };
        let named = Target { name, port: Some(admitted.port()), ..Target::default() };
        let each = admitted.addresses.iter().map(|&(address, is_local)| {
            judge(Target { address: Some(address), is_local, ..named })
        });
        each.min_by_key(|verdict| {
            (verdict.allowed, verdict.refusal == Refusal::Unanswered, !verdict.by_name)
        })
        .unwrap_or_else(|| judge(named))
    }

    /// Returns those of the connection's names, and its address, that the secret proxy has a credential for.
    pub fn granted_names(&self, admitted: &Admitted) -> Vec<String> {
        let mut names = Vec::from_iter(admitted.names.iter().map(Host::to_string));
        match *admitted.remote.ip() {
            HOST => names.extend(LOOPBACK_NAMES.into_iter().chain([HOST_NAME]).map(String::from)),
            address if names::is_reserved(address) => {}
            address => names.push(address.to_string()),
        }
        let ports = [None, Some(admitted.port())];
        names.retain(|name| ports.iter().any(|port| self.granted.contains(&(name.clone(), *port))));
        names
    }

    /// The proxy for a connection, and the `host:port` to ask it for.
    pub fn proxy_for(&self, admitted: &Admitted) -> Option<(Proxy, String)> {
        let destination = admitted.destination(self.name_of(admitted));
        let proxy = self.proxies.route(&destination.host, admitted.port(), admitted.port() == 80);
        Some((proxy.filter(|_| *admitted.remote.ip() != HOST)?.clone(), destination.to_string()))
    }

    /// Counts transferred bytes. The first call also counts the connection, whose name is usually
    /// known by then.
    pub fn count_bytes(&mut self, admitted: &mut Admitted, sent: usize, received: usize) {
        let entry = admitted.entry.unwrap_or_else(|| {
            let (destination, verdict) = self.judge(admitted);
            self.traffic_log.count(destination, &verdict)
        });
        self.traffic_log.add(*admitted.entry.insert(entry), sent, received);
    }

    /// Logs that an admitted connection could not be made.
    pub fn failed(&mut self, admitted: &Admitted, cause: impl std::fmt::Display) {
        let destination = admitted.destination(self.name_of(admitted));
        self.traffic_log.log_line(format!("failed {} {destination}: {cause}", admitted.protocol));
    }

    /// Records a refusal that no rule can lift, as for a limit that was reached.
    pub fn refuse(&mut self, admitted: &Admitted, why: String) {
        self.traffic_log
            .count(admitted.destination(self.name_of(admitted)), &Verdict::refuse(why, None));
    }

    /// Records the refusal of a packet that is neither TCP nor UDP.
    pub fn refuse_protocol(&mut self, address: Ipv4Addr) {
        let host = self.names.of(address).next().map_or(address.to_string(), Host::to_string);
        let destination = Destination { host, port: None, protocol: Transport::Icmp };
        self.traffic_log
            .count(destination, &Verdict::refuse("only TCP and UDP leave a sandbox", None));
    }

    pub fn note_lookup(&mut self, name: &Host) {
        self.traffic_log.note_lookup(name.to_string());
    }

    pub fn count_lookup(&mut self, name: &Host, verdict: &Verdict) {
        self.traffic_log.count(
            Destination { host: name.to_string(), port: None, protocol: Transport::Dns },
            verdict,
        );
    }
}

#[cfg(test)]
mod tests;
