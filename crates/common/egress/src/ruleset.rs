//! All that decides where a sandbox may connect, in order: its policies, the user's answers, the hosts that need no
//! question, and then `--internet`.

use serde::{Deserialize, Serialize};

use crate::{Answer, Filter, Pattern, Refusal, Subject, Target, Verdict};

/// How the rule of a refusal begins that the user has given.
pub const DENIED_BY_USER: &str = "you denied";

/// What a plan lets a sandbox reach where no policy and no answer decides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// Whether the user is asked about any other host. If not, only about the local network.
    pub asks: bool,
    /// The hosts that need no question, on a local network too.
    pub known: Vec<KnownHost>,
    /// The globs of `host/path` to which the secret proxy adds no credential: the account's connectors, while off.
    pub closed_urls: Vec<String>,
    /// The sandbox's ref, for the command that lifts a refusal. It is empty for a set-up step's, which has none.
    pub reference: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownHost {
    pub pattern: Pattern,
    /// Why the host needs no question, in words for the user.
    pub reason: String,
}

/// The rules that a gateway enforces.
#[derive(Clone, Debug, Default)]
pub struct Ruleset {
    pub policy: Filter,
    pub access: Access,
    /// The user's answers, the oldest first.
    pub answers: Vec<Answer>,
}

impl Access {
    /// The command that allows `subject`.
    pub fn fix(&self, subject: &Subject) -> Option<String> {
        let reference = Some(&self.reference).filter(|reference| !reference.is_empty())?;
        Some(format!("brig network allow {reference} {}", subject.quoted()))
    }

    /// Tells the guest that `what` was refused and why, so that it does not take that for an outage.
    pub fn explain(what: &str, why: &str, fix: Option<&str>) -> String {
        let fix = String::from_iter(fix.map(|fix| {
            format!(
                " Trying again will not help. The user can allow it, outside the sandbox: {fix}"
            )
        }));
        format!("brig, the sandbox that this runs in, refused {what}: {why}.{fix}")
    }
}

impl Ruleset {
    pub fn judge(&self, target: Target<'_>) -> Verdict {
        let of_policy = self.policy.judge(target);
        if !of_policy.allowed {
            return of_policy;
        }
        let is_closed = target.is_local || self.access.asks;
        let allow = |pattern: &Pattern, rule: String| Verdict {
            by_name: of_policy.by_name || is_closed && pattern.is_for_names(),
            ..Verdict::allow(rule)
        };
        let refuse = |refusal: Refusal, rule: String| {
            let fix = target.pattern().and_then(|own| self.access.fix(&Subject::Hosts(own)));
            Verdict { refusal, ..Verdict::refuse(rule, fix) }
        };
        if let Some(rule) = self.policy.allowing(target) {
            return allow(&rule.pattern, rule.describe("allow"));
        }
        // Names and addresses are judged apart, so that a yes to a name does not open a range that the user has denied.
        let answers = [false, true].map(|by_name| self.newest_answer(target, by_name));
        let known = || self.access.known.iter().find(|known| known.pattern.allows(target));
        if let Some((pattern, _)) = answers.iter().flatten().find(|(_, allows)| !allows) {
            refuse(Refusal::ByUser, format!("{DENIED_BY_USER} {pattern}"))
        } else if let Some((pattern, _)) = answers.iter().flatten().next() {
            allow(pattern, format!("you allowed {pattern}"))
        } else if let Some(known) = known() {
            allow(&known.pattern, known.reason.clone())
        } else if !is_closed {
            of_policy
        } else if let Some(policy) = &self.policy.closed_by {
            let fix = target.pattern().map(|own| format!("brig policy allow {policy} {own}"));
            Verdict::refuse(
                format!("{policy}: no rule names it, and it is on a local network"),
                fix,
            )
        } else if let Some(pattern) = self.denied_on_another_port(target) {
            refuse(Refusal::ByUser, format!("{DENIED_BY_USER} {pattern}"))
        } else if target.is_local {
            refuse(Refusal::Unanswered, "it is on a local network, and not allowed yet".into())
        } else {
            refuse(Refusal::Unanswered, "not allowed yet".into())
        }
    }

    /// Whether a question about `subject` is still open. It is judged as if it were on a local network, where only what
    /// names it counts.
    pub fn is_unanswered(&self, subject: &Subject) -> bool {
        let Subject::Hosts(pattern) = subject else {
            return self.answers.iter().all(|answer| answer.subject != *subject);
        };
        pattern.with_target(|target| {
            self.judge(Target { is_local: true, ..target }).refusal == Refusal::Unanswered
        })
    }

    fn newest_answer(&self, target: Target<'_>, by_name: bool) -> Option<(&Pattern, bool)> {
        self.answers.iter().rev().find_map(|Answer { subject, allows, .. }| {
            let Subject::Hosts(pattern) = subject else { return None };
            let matches = if *allows { pattern.opens(target) } else { pattern.denies(target) };
            (matches && pattern.is_for_names() == by_name).then_some((pattern, *allows))
        })
    }

    /// The user's no to the same host. It ends the questions about that host, or a guest could ask about each port.
    fn denied_on_another_port(&self, target: Target<'_>) -> Option<&Pattern> {
        let host = target.pattern()?.on_port(None);
        self.answers.iter().find_map(|Answer { subject, allows, .. }| match subject {
            Subject::Hosts(pattern) if !allows && pattern.on_port(None) == host => Some(pattern),
            _ => None,
        })
    }

    /// Whether any rule or answer denies by name.
    pub fn denies_names(&self) -> bool {
        let denies_name = |answer: &Answer| {
            !answer.allows && matches!(&answer.subject, Subject::Hosts(own) if own.is_for_names())
        };
        self.policy.denies_names() || self.answers.iter().any(denies_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Host, Rule, address};

    fn policy(allow: &str, is_closed: bool) -> Filter {
        let rule = |text: &str| Rule { policy: "p".into(), pattern: text.parse().unwrap() };
        let closed = Filter::closed("p");
        Filter {
            allow: allow.split_whitespace().map(rule).collect(),
            closed_by: closed.closed_by.clone().filter(|_| is_closed),
            ..closed
        }
    }

    fn rules(asks: bool, policy: Filter, answers: &str) -> Ruleset {
        let answer = |word: &str| Answer {
            subject: word[1..].parse().unwrap(),
            allows: word.starts_with('+'),
            time: 0,
        };
        let known =
            vec![KnownHost { pattern: "own.test:443".parse().unwrap(), reason: "own".into() }];
        let answers = answers.split_whitespace().map(answer).collect();
        Ruleset { policy, access: Access { asks, known, ..Access::default() }, answers }
    }

    /// `to` has a name, an address and a port, with `-` for each that is missing.
    fn outcome(rules: &Ruleset, to: &str) -> &'static str {
        let [name, address, port] = to.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let name = Host::parse(name).filter(|_| name != "-");
        let address = address.parse().ok();
        let is_local = address.is_some_and(|address| address::is_local(address, &[]));
        match rules.judge(Target {
            name: name.as_ref(),
            address,
            port: port.parse().ok(),
            is_local,
        }) {
            Verdict { allowed: true, by_name: true, .. } => "by name",
            Verdict { allowed: true, .. } => "allowed",
            Verdict { refusal: Refusal::Unanswered, .. } => "asks",
            Verdict { refusal: Refusal::ByUser, .. } => "denied",
            _ => "refused",
        }
    }

    #[test]
    fn only_a_rule_that_names_a_local_host_or_its_range_opens_it() {
        for (policy, answers, expected) in [
            (Filter::default(), "", "asks"),
            (policy("", false), "", "asks"),
            (policy("* 0.0.0.0/0", false), "+*", "asks"),
            (policy("*", true), "", "refused"),
            (policy("nas.test:443", false), "", "asks"),
            (policy("*.test", false), "", "by name"),
            (policy("10.0.0.0/8", true), "", "allowed"),
            (Filter::default(), "+10.0.0.0/24:80", "allowed"),
        ] {
            let rules = rules(false, policy, answers);
            assert_eq!(outcome(&rules, "nas.test 10.0.0.1 80"), expected, "{rules:?}");
        }
        let open = rules(false, Filter::default(), "");
        assert_eq!(outcome(&open, "a.test 203.0.113.1 80"), "allowed");
        assert_eq!(outcome(&open, "own.test 10.0.0.1 443"), "by name");
    }

    #[test]
    fn a_no_ends_the_questions_about_its_host_and_closes_no_other_port() {
        let rules = rules(true, Filter::default(), "+a.test:443 -a.test:22 -own.test:80 -*:25");
        let to = ["a.test - 443", "own.test - 443", "a.test - 23", "b.test - 22"];
        assert_eq!(to.map(|to| outcome(&rules, to)), ["by name", "by name", "denied", "asks"]);
    }

    #[test]
    fn a_policy_decides_first_and_its_default_deny_never_asks() {
        let closed = rules(true, policy("a.test", true), "-a.test +b.test");
        let outcomes = ["a.test - -", "b.test - -", "own.test - -"].map(|to| outcome(&closed, to));
        assert_eq!(outcomes, ["by name", "refused", "refused"]);
        assert_eq!(outcome(&rules(true, policy("a.test", false), ""), "b.test - -"), "asks");
    }

    #[test]
    fn the_newest_answer_decides_but_no_name_opens_a_denied_range() {
        let answers = "-203.0.113.0/24 +*.test -a.test +a.test:443 -b.test:22 -own.test";
        let rules = rules(true, Filter::default(), answers);
        for (to, expected) in [
            ("a.test - -", "by name"),
            ("a.test 198.51.100.1 443", "by name"),
            ("a.test 198.51.100.1 80", "denied"),
            ("a.test 203.0.113.1 443", "denied"),
            ("b.test - -", "by name"),
            ("b.test 198.51.100.1 22", "denied"),
            ("own.test - -", "denied"),
            ("a.example - -", "asks"),
            ("- 198.51.100.1 443", "asks"),
        ] {
            assert_eq!(outcome(&rules, to), expected, "{to}");
        }
    }
}
