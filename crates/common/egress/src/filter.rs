//! The merged rules of a sandbox's policies: deny, then allow, then the default.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Host, address};
use brig_base::glob::Glob;

/// The rules that the gateway enforces. The default lets everything through, and stands for no
/// policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    /// The names of the policies that the rules come from.
    pub policies: Vec<String>,
    /// The first policy whose default is deny.
    pub closed_by: Option<String>,
    /// Whether every destination is refused, because a policy did not load and so the rules are not known.
    pub is_sealed: bool,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// A target's rules. A destination must pass both these and the user's.
    #[serde(default)]
    pub also: Option<Box<Filter>>,
}

/// One `allow` or `deny` entry, with the name of the policy that it comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub policy: String,
    pub pattern: Pattern,
}

/// A host glob, an address or a CIDR.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    written: String,
    covers: Covers,
}

#[derive(Clone, Debug, PartialEq)]
enum Covers {
    Names(Glob),
    Network(IpNet),
}

/// Whether a destination is allowed, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub allowed: bool,
    /// The rule or the reason that decided it, in words for the user.
    pub rule: String,
    /// Whether only a rule for host names allows the destination, so that the connection must keep to that name.
    pub by_name: bool,
    /// The command that would lift a refusal, if there is one.
    pub fix: Option<String>,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(written: String) -> Result<Pattern, String> {
        let covers = match address::network(&written) {
            Some(network) => Covers::Network(unmapped(network)),
            None => {
                let glob = Glob::parse(&name_in_dns(&written));
                Covers::Names(
                    glob.map_err(|why| format!("the host {written:?} is a malformed glob: {why}"))?,
                )
            }
        };
        Ok(Pattern { written, covers })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.written
    }
}

fn name_in_dns(name: &str) -> String {
    let labels = name.strip_suffix('.').unwrap_or(name).split('.');
    labels.map(as_in_dns).collect::<Vec<_>>().join(".")
}

fn as_in_dns(label: &str) -> String {
    let encoded = (!label.is_ascii()).then(|| url::Host::parse(label).ok()).flatten();
    encoded.map_or_else(|| label.to_ascii_lowercase(), |encoded| encoded.to_string())
}

fn unmapped(network: IpNet) -> IpNet {
    let as_v4 =
        || IpNet::new(network.addr().to_canonical(), network.prefix_len().checked_sub(96)?).ok();
    as_v4().filter(|v4| v4.addr().is_ipv4()).unwrap_or(network)
}

impl Rule {
    fn is_for_names(&self) -> bool {
        matches!(self.pattern.covers, Covers::Names(_))
    }
}

impl Pattern {
    /// The addresses that the pattern covers, or `None` if it is a host glob.
    pub fn network(&self) -> Option<IpNet> {
        match self.covers {
            Covers::Network(network) => Some(network.trunc()),
            Covers::Names(_) => None,
        }
    }

    /// The host glob as DNS spells names: in lower case and Punycode. It is `None` for an address or a CIDR.
    pub fn glob(&self) -> Option<String> {
        self.network().is_none().then(|| name_in_dns(&self.written))
    }

    /// Whether the pattern matches a destination: a glob by its name, and a network by its address.
    pub fn covers(&self, name: Option<&Host>, address: Option<IpAddr>) -> bool {
        match &self.covers {
            Covers::Names(glob) => name.is_some_and(|name| glob.matches(name.as_str())),
            Covers::Network(network) => {
                address.is_some_and(|to| network.contains(&address::canonical(to)))
            }
        }
    }
}

impl Verdict {
    pub fn allow(rule: impl Into<String>) -> Verdict {
        Verdict { allowed: true, rule: rule.into(), by_name: false, fix: None }
    }

    pub fn refuse(rule: impl Into<String>, fix: Option<String>) -> Verdict {
        Verdict { allowed: false, fix, ..Verdict::allow(rule) }
    }
}

impl Filter {
    /// A filter that refuses everything, for a sandbox whose policy does not load.
    pub fn sealed() -> Filter {
        Filter { is_sealed: true, ..Filter::default() }
    }

    /// A filter of one policy that has no rules yet, and denies by default.
    pub fn closed(policy: &str) -> Filter {
        Filter {
            policies: vec![policy.into()],
            closed_by: Some(policy.into()),
            ..Filter::default()
        }
    }

    /// Whether any policy applies to the sandbox, even one that did not load.
    pub fn is_bound(&self) -> bool {
        self.is_sealed || !self.policies.is_empty()
    }

    /// Whether any `deny` rule is a host glob.
    pub fn denies_names(&self) -> bool {
        self.deny.iter().any(Rule::is_for_names)
    }

    /// Judges a destination. A DNS query has no address yet, and a bare address has no name.
    pub fn judge(&self, name: Option<&Host>, address: Option<IpAddr>) -> Verdict {
        let own = self.judge_alone(name, address);
        match self.also.as_ref().filter(|_| own.allowed).map(|also| also.judge(name, address)) {
            Some(other) if other.allowed => {
                Verdict { by_name: own.by_name || other.by_name, ..own }
            }
            other => other.unwrap_or(own),
        }
    }

    fn judge_alone(&self, name: Option<&Host>, address: Option<IpAddr>) -> Verdict {
        if self.is_sealed {
            return Verdict::refuse("a bound policy does not load", None);
        }
        let covering = |rule: &&Rule| rule.pattern.covers(name, address);
        if let Some(Rule { policy, pattern }) = self.deny.iter().find(covering) {
            let fix = format!("brig policy edit {policy}");
            return Verdict::refuse(format!("{policy}: deny {}", pattern.written), Some(fix));
        }
        let allowing = self.allow.iter().filter(covering).min_by_key(|rule| rule.is_for_names());
        match (allowing, &self.closed_by) {
            (Some(rule), closed_by) => Verdict {
                by_name: rule.is_for_names() && closed_by.is_some(),
                ..Verdict::allow(format!("{}: allow {}", rule.policy, rule.pattern.written))
            },
            (None, Some(policy)) => {
                let subject =
                    name.map(Host::to_string).or(address.map(|address| address.to_string()));
                let fix = subject.map(|subject| format!("brig policy allow {policy} {subject}"));
                Verdict::refuse(format!("{policy}: default deny"), fix)
            }
            (None, None) => {
                Verdict::allow(if self.is_bound() { "default allow" } else { "no policy" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deny_wins_over_allow_and_that_over_the_default() {
        let rules = |list: &str| {
            let rule = |text: &str| Rule {
                policy: "p".into(),
                pattern: text.to_owned().try_into().unwrap(),
            };
            list.split(' ').map(rule).collect()
        };
        let filter = Filter {
            allow: rules("*.Good.test. bücher.test 10.1.2.3/16 192.0.2.9"),
            deny: rules("bad.good.test ::ffff:10.1.9.0/120"),
            ..Filter::closed("p")
        };
        for (name, address, rule, by_name) in [
            ("a.good.test", "", "p: allow *.Good.test.", true),
            ("xn--bcher-kva.test", "192.0.2.1", "p: allow bücher.test", true),
            ("a.good.test", "10.1.0.1", "p: allow 10.1.2.3/16", false),
            ("", "192.0.2.9", "p: allow 192.0.2.9", false),
            ("bad.good.test", "10.1.0.1", "p: deny bad.good.test", false),
            ("a.good.test", "64:ff9b::10.1.9.1", "p: deny ::ffff:10.1.9.0/120", false),
            ("good.test", "", "p: default deny", false),
            ("", "192.0.2.1", "p: default deny", false),
        ] {
            let verdict = filter.judge(Host::parse(name).as_ref(), address.parse().ok());
            assert_eq!(
                (&*verdict.rule, verdict.allowed, verdict.by_name),
                (rule, rule.contains("allow"), by_name)
            );
        }

        let of_target = Filter { allow: rules("a.good.test other.test"), ..Filter::closed("t") };
        let both = Filter { also: Some(of_target.into()), ..filter };
        let passes = |name: &str| both.judge(Host::parse(name).as_ref(), None).allowed;
        assert_eq!(["a.good.test", "b.good.test", "other.test"].map(passes), [true, false, false]);
    }
}
