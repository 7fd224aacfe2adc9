//! Refs: `<agent>` or `<agent>@<label>`.

use std::fmt::{self, Display};

use brig_base::{Failure, Result};

/// The name of a session as the user types it.
#[derive(Clone, Debug, PartialEq)]
pub struct Ref {
    pub agent: String,
    pub label: Option<String>,
}

impl Ref {
    pub fn parse(text: &str) -> Result<Ref> {
        let refuse = |why: &str| Failure::usage(format!("{text:?} is not a ref: {why}"));
        let Some((agent, label)) = text.split_once('@') else {
            return Ok(Ref { agent: text.to_owned(), label: None });
        };
        if label.contains('@') {
            Err(refuse("it has more than one @"))
        } else if agent.is_empty() {
            Err(refuse("no agent is named before the @").action(format!("try claude@{label}")))
        } else if label.is_empty() {
            Err(refuse("a trailing @ names no session")
                .action("drop it for the default session, or name one"))
        } else if slug(label) != label {
            let failure = refuse("labels use lowercase letters, digits, dot, dash and underscore");
            Err(match slug(label).as_str() {
                "" => failure,
                slug => failure.action(format!("try {agent}@{slug}")),
            })
        } else {
            Ok(Ref { agent: agent.to_owned(), label: Some(label.to_owned()) })
        }
    }
}

impl Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.agent)?;
        self.label.iter().try_for_each(|label| write!(f, "@{label}"))
    }
}

/// A session's name as it stands in the sandbox's name and the guest home's.
pub fn slug(name: &str) -> String {
    let lowered = name.to_ascii_lowercase();
    let parts =
        lowered.split(|c| c == '-' || !is_name_character(c)).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").trim_matches(['-', '.']).to_owned()
}

/// Checks that `name` can be the name of a profile or a policy.
pub fn check_name(name: &str) -> Result<(), String> {
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_name_character)
    {
        return Ok(());
    }
    Err(format!(
        "{name:?} is not a name: use lowercase letters, digits, dot, dash and underscore, \
         starting with a letter or digit"
    ))
}

fn is_name_character(c: char) -> bool {
    matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_slug_is_lowercase_with_single_dashes() {
        assert_eq!(slug("--My  Big/Idéa_v1.2.-"), "my-big-id-a_v1.2");
        assert_eq!(slug("../.."), "");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_slug_is_a_label_and_one_path_component(name in "[-a-cA-C0-1._/@ é]{0,12}") {
            let slug = slug(&name);
            prop_assert_eq!(Ref::parse(&format!("a@{slug}")).is_ok(), !slug.is_empty());
            prop_assert!(!slug.contains('/') && !slug.starts_with('.'));
        }

        #[test]
        fn an_accepted_ref_prints_as_typed(text in "[-aB._@]{0,6}") {
            if let Ok(parsed) = Ref::parse(&text) {
                prop_assert_eq!(parsed.to_string(), text);
            }
        }
    }
}
