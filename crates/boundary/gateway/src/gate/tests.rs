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
    let rule = |text: &str| Rule { policy: "p".into(), pattern: text.parse().unwrap() };
    gate.own_networks = || Ok(vec!["192.0.2.7/24".parse().unwrap()]);
    gate.rules.policy =
        Filter { allow: vec![rule("*.test"), rule("10.0.0.0/8")], ..Filter::closed("p") };
    gate.host_ports = vec![8080];
    for known in ["a.test", "b.test"] {
        gate.names.remember(&name(known), [192, 0, 2, 1].into());
    }
    gate
}

fn admit(gate: &mut Gate, protocol: Transport, remote: &str) -> Option<Admitted> {
    gate.admit(protocol, remote.parse().unwrap())
}

#[test]
fn an_allowed_name_does_not_open_the_host_or_a_link_local_address() {
    let mut gate = gate();
    for closed in ["192.0.2.7", "169.254.0.1", "127.0.0.1"] {
        gate.names.remember(&name("rebound.test"), closed.parse().unwrap());
        let behind = vec!["2001:db8::1".parse().unwrap(), closed.parse().unwrap()];
        let stand_in =
            gate.names.stand_in(&name("proxied.test"), Some(behind)).unwrap().to_string();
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
    let mut gate = Gate { rules: Ruleset::default(), ..gate() };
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
    for (protocol, port) in [(Transport::Udp, 443), (Transport::Udp, 53), (Transport::Tcp, 853)] {
        assert!(admit(&mut gate, protocol, &format!("192.0.2.1:{port}")).is_none());
        assert!(admit(&mut gate, protocol, &format!("10.0.0.1:{port}")).is_some());
    }
}

#[test]
fn a_yes_for_once_holds_for_that_connection_and_its_name_alone() {
    let mut gate = Gate { rules: Ruleset::default(), ..gate() };
    gate.rules.access.asks = true;
    let stand_in = SocketAddrV4::new(gate.names.stand_in(&name("new.test"), None).unwrap(), 443);
    let mut first = gate.locate(Transport::Tcp, stand_in).unwrap();
    let Decision::Ask(question) = gate.decide(&first) else { panic!("nothing was asked") };
    assert_eq!(question.subject.to_string(), "new.test:443");
    first.allow_once(question.subject);
    assert_eq!(first.name_to_look_up(), Some(&name("new.test")));
    assert!(!gate.set_addresses(&mut first, vec!["127.0.0.1".parse().unwrap()]));
    assert!(gate.set_addresses(&mut first, vec!["203.0.113.1".parse().unwrap()]));
    assert!(gate.allows_claim(&mut first, Claim::Name(name("new.test"))));
    assert!(!gate.allows_claim(&mut first, Claim::Name(name("other.test"))));
    assert!(gate.admit(Transport::Tcp, stand_in).is_none());

    let mut second = gate.locate(Transport::Tcp, stand_in).unwrap();
    second.allow_once("new.test:443".parse().unwrap());
    assert!(gate.allows(&second) && !gate.allows_claim(&mut second, Claim::Address));
}
