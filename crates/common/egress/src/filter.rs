//! The merged rules of a sandbox's policies: deny, then allow, then the default.

use serde::{Deserialize, Serialize};

use crate::{Pattern, Target};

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
    /// What stands behind the refusal, if it is one.
    pub refusal: Refusal,
}

/// What stands behind a refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// A policy, a limit or a closed address refuses it, so nobody is asked.
    Final,
    /// The user has said no.
    ByUser,
    /// The user has not said yet, and can be asked.
    Unanswered,
}

impl Rule {
    /// The rule in words for the user, as an entry of the list `list`.
    pub fn describe(&self, list: &str) -> String {
        format!("{}: {list} {}", self.policy, self.pattern)
    }
}

impl Verdict {
    pub fn allow(rule: impl Into<String>) -> Verdict {
        Verdict {
            allowed: true,
            rule: rule.into(),
            by_name: false,
            fix: None,
            refusal: Refusal::Final,
        }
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
        self.deny.iter().any(|rule| rule.pattern.is_for_names())
    }

    /// Whether any rule is for one port.
    pub fn has_ports(&self) -> bool {
        self.allow.iter().chain(&self.deny).any(|rule| rule.pattern.port().is_some())
    }

    /// Judges a destination by the policies alone.
    pub fn judge(&self, target: Target<'_>) -> Verdict {
        let own = self.judge_alone(target);
        match self.also.as_ref().filter(|_| own.allowed).map(|also| also.judge(target)) {
            Some(other) if other.allowed => {
                Verdict { by_name: own.by_name || other.by_name, ..own }
            }
            other => other.unwrap_or(own),
        }
    }

    /// The `allow` rule that [opens](Pattern::opens) a destination. One for addresses is preferred, since it does not
    /// hold a connection to a name.
    pub fn allowing(&self, target: Target<'_>) -> Option<&Rule> {
        let all = self.allow.iter().chain(self.also.iter().flat_map(|also| &also.allow));
        all.filter(|rule| rule.pattern.opens(target)).min_by_key(|rule| rule.pattern.is_for_names())
    }

    fn judge_alone(&self, target: Target<'_>) -> Verdict {
        if self.is_sealed {
            return Verdict::refuse("a bound policy does not load", None);
        }
        if let Some(rule) = self.deny.iter().find(|rule| rule.pattern.denies(target)) {
            let fix = format!("brig policy edit {}", rule.policy);
            return Verdict::refuse(rule.describe("deny"), Some(fix));
        }
        let allowing = self.allow.iter().filter(|rule| rule.pattern.allows(target));
        match (allowing.min_by_key(|rule| rule.pattern.is_for_names()), &self.closed_by) {
            (Some(rule), closed_by) => Verdict {
                by_name: rule.pattern.is_for_names() && closed_by.is_some(),
                ..Verdict::allow(rule.describe("allow"))
            },
            (None, Some(policy)) => {
                let subject = Target { port: None, ..target }.pattern();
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
    use crate::Host;

    #[test]
    fn deny_wins_over_allow_and_that_over_the_default() {
        let rules = |list: &str| {
            let rule = |text: &str| Rule { policy: "p".into(), pattern: text.parse().unwrap() };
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
            let name = Host::parse(name);
            let address = address.parse().ok();
            let verdict =
                filter.judge(Target { name: name.as_ref(), address, ..Target::default() });
            assert_eq!(
                (&*verdict.rule, verdict.allowed, verdict.by_name),
                (rule, rule.contains("allow"), by_name)
            );
        }

        let of_target = Filter { allow: rules("a.good.test other.test"), ..Filter::closed("t") };
        let both = Filter { also: Some(of_target.into()), ..filter };
        let passes = |name: &str| both.judge(Target::lookup(&Host::parse(name).unwrap())).allowed;
        assert_eq!(["a.good.test", "b.good.test", "other.test"].map(passes), [true, false, false]);
    }
}
