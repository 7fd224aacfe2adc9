//! Decides whether each connection, datagram and lookup may leave the sandbox.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use brig_egress::{Destination, Filter, Host, Proxies, Proxy, Transport, Verdict, address};

use crate::addresses::HOST;
use crate::inspect::Claim;
use crate::names::{self, Names};
use crate::traffic_log::{Entry, TrafficLog};
use brig_egress::HOST_NAME;

const DNS_PORTS: [u16; 2] = [53, 853];
const QUIC_PORT: u16 = 443;
const MAX_CLAIMS: usize = 8;
/// The most names that are judged for one address. A wildcard domain can give it any number.
const MAX_NAMES: usize = 16;

/// Judges the guest's traffic by the policy, and records each verdict in the traffic log.
pub struct Gate {
    pub filter: Filter,
    /// The ports of the host's loopback that the guest may reach.
    pub host_ports: Vec<u16>,
    pub proxies: Proxies,
    /// The hosts that the secret proxy has a credential for.
    pub granted: HashSet<Host>,
    pub names: Names,
    pub traffic_log: TrafficLog,
}

/// A connection or flow that was admitted, with all that is needed to judge it again.
pub struct Admitted {
    protocol: Transport,
    remote: SocketAddrV4,
    /// The names that the guest looked up to get this address, the latest first.
    names: Vec<Host>,
    /// The real addresses to dial. Empty for a name that only a proxy can resolve.
    addresses: Vec<IpAddr>,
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
        self.addresses.iter().map(|address| SocketAddr::new(*address, self.port()))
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
        Gate { filter: Filter::sealed(), host_ports, proxies, granted, names, traffic_log }
    }

    /// Judges a new connection or flow. This and the other methods record each refusal in the traffic log.
    pub fn admit(&mut self, protocol: Transport, remote: SocketAddrV4) -> Option<Admitted> {
        // The host's own addresses are listed each time, since they come and go with networks and VPNs.
        let own =
            if_addrs::get_if_addrs().map(|own| own.iter().map(|own| own.ip()).collect::<Vec<_>>());
        self.admit_given(protocol, remote, own.ok().as_deref())
    }

    fn admit_given(
        &mut self,
        protocol: Transport,
        remote: SocketAddrV4,
        own: Option<&[IpAddr]>,
    ) -> Option<Admitted> {
        let names = self.names.of(*remote.ip()).take(MAX_NAMES).cloned().collect();
        let mut admitted = Admitted {
            protocol,
            remote,
            names,
            addresses: Vec::new(),
            claims: Vec::new(),
            entry: None,
        };
        let behind = match *remote.ip() {
            HOST => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
            address => self.behind(address, admitted.names.first(), own),
        };
        match behind {
            Ok(addresses) => admitted.addresses = addresses,
            Err(why) => {
                self.traffic_log.count(
                    admitted.destination(admitted.names.first()),
                    &Verdict::refuse(why, None),
                );
                return None;
            }
        }
        self.allows(&admitted).then_some(admitted)
    }

    fn behind(
        &self,
        address: Ipv4Addr,
        name: Option<&Host>,
        own: Option<&[IpAddr]>,
    ) -> Result<Vec<IpAddr>, &'static str> {
        let addresses = match name.and_then(|name| self.names.behind(name)) {
            _ if !names::is_reserved(address) => vec![address.into()],
            behind => behind.ok_or("nothing is there on the sandbox's network")?.to_vec(),
        };
        let own = own.ok_or("the host's own addresses cannot be listed")?;
        // One closed address is enough to refuse the name, since a proxy would choose among the addresses itself.
        addresses
            .iter()
            .find_map(|address| address::closed(*address, own))
            .map_or(Ok(addresses), Err)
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
        let verdict = self.verdict(name, &admitted.addresses);
        let is_quic = (admitted.protocol, port) == (Transport::Udp, QUIC_PORT);
        let refusal = |why: &str| Verdict::refuse(why, None);
        if !verdict.allowed {
            return (admitted.destination(name), verdict);
        } else if verdict.by_name && DNS_PORTS.contains(&port) {
            return (admitted.destination(name), refusal("another DNS server needs a cidr rule"));
        } else if is_quic && (verdict.by_name || self.filter.denies_names()) {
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
            let verdict = self.verdict(claimed, &admitted.addresses);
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
        let is_allowed = |name: &&Host| self.verdict(Some(name), &admitted.addresses).allowed;
        let names = || admitted.names.iter();
        names().find(is_claimed).or_else(|| names().find(is_allowed)).or(names().next())
    }

    /// Judges each address, and returns the strictest verdict.
    fn verdict(&self, name: Option<&Host>, addresses: &[IpAddr]) -> Verdict {
        let each = addresses.iter().map(|address| self.filter.judge(name, Some(*address)));
        each.min_by_key(|verdict| (verdict.allowed, !verdict.by_name))
            .unwrap_or_else(|| self.filter.judge(name, None))
    }

    /// Returns those of the connection's names that the secret proxy has a credential for.
    pub fn granted_names(&self, admitted: &Admitted) -> Vec<String> {
        let own = Host::parse(HOST_NAME).filter(|_| *admitted.remote.ip() == HOST);
        admitted
            .names
            .iter()
            .chain(&own)
            .filter(|name| self.granted.contains(name))
            .map(Host::to_string)
            .collect()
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

    /// Records a refusal for a limit that was reached.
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
mod tests {
    use brig_egress::Rule;

    use super::*;
    use crate::Setup;

    fn name(text: &str) -> Host {
        Host::parse(text).unwrap()
    }

    /// `*.test` is allowed, `a.test` and `b.test` share an address, and nothing here is dialled.
    fn gate() -> Gate {
        let mut gate = Gate::new(
            TrafficLog::open(
                &Setup { traffic: "/nonexistent".into(), switch_port: None },
                std::io::sink(),
            )
            .unwrap(),
        );
        let rule =
            |text: &str| Rule { policy: "p".into(), pattern: text.to_owned().try_into().unwrap() };
        gate.filter =
            Filter { allow: vec![rule("*.test"), rule("10.0.0.0/8")], ..Filter::closed("p") };
        gate.host_ports = vec![8080];
        for known in ["a.test", "b.test"] {
            gate.names.remember(&name(known), [192, 0, 2, 1].into());
        }
        gate
    }

    fn admit(gate: &mut Gate, protocol: Transport, remote: &str) -> Option<Admitted> {
        gate.admit_given(protocol, remote.parse().unwrap(), Some(&["192.0.2.7".parse().unwrap()]))
    }

    #[test]
    fn an_allowed_name_does_not_open_the_host_or_a_link_local_address() {
        let mut gate = gate();
        for closed in ["192.0.2.7", "169.254.0.1", "127.0.0.1"] {
            gate.names.remember(&name("rebound.test"), closed.parse().unwrap());
            let behind = vec!["2001:db8::1".parse().unwrap(), closed.parse().unwrap()];
            let stand_in = gate.names.stand_in(&name("proxied.test"), behind).unwrap().to_string();
            for address in [closed, &stand_in] {
                assert!(
                    admit(&mut gate, Transport::Tcp, &format!("{address}:80")).is_none(),
                    "{address}"
                );
            }
        }
    }

    #[test]
    fn only_an_opened_host_port_leads_to_the_loopback() {
        let mut gate = Gate { filter: Filter::default(), ..gate() };
        let opened = admit(&mut gate, Transport::Tcp, "198.18.1.3:8080").unwrap();
        assert_eq!(opened.targets().next(), "127.0.0.1:8080".parse().ok());
        for closed in ["198.18.1.3:8081", "198.18.1.1:8080", "198.18.0.2:8080", "198.19.0.1:8080"] {
            assert!(admit(&mut gate, Transport::Tcp, closed).is_none(), "{closed}");
        }
    }

    #[test]
    fn a_host_rule_holds_a_connection_to_its_name_and_a_cidr_does_not() {
        let mut gate = gate();
        for (claim, by_name) in [
            (Claim::Name(name("a.test")), true),
            (Claim::Name(name("elsewhere.test")), false),
            (Claim::Name(name("a.example")), false),
            (Claim::Address, false),
            (Claim::Unreadable, false),
        ] {
            for (remote, allowed) in [("192.0.2.1:443", by_name), ("10.0.0.1:443", true)] {
                let mut admitted = admit(&mut gate, Transport::Tcp, remote).unwrap();
                assert_eq!(
                    gate.allows_claim(&mut admitted, claim.clone()),
                    allowed,
                    "{remote} {claim:?}"
                );
            }
        }
        for (protocol, port) in [(Transport::Udp, 443), (Transport::Udp, 53), (Transport::Tcp, 853)]
        {
            assert!(admit(&mut gate, protocol, &format!("192.0.2.1:{port}")).is_none());
            assert!(admit(&mut gate, protocol, &format!("10.0.0.1:{port}")).is_some());
        }
    }
}
