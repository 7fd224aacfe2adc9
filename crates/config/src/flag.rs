//! A flag of the command line. It is declared here so that a setting can state its own.

/// What completion offers for a flag's value or an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    Nothing,
    Words(&'static [&'static str]),
    Directories,
    Files,
    Agents,
    AgentFiles,
    Sessions,
    AgentsAndSessions,
    Policies,
    Targets,
    Batches,
    /// The keys of the user's config.
    ConfigKeys,
}

/// A flag's spellings, value and help, from which parsing, help and completion all work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flag {
    pub name: &'static str,
    pub short: Option<&'static str>,
    /// A current spelling that help leaves out.
    pub unlisted: Option<&'static str>,
    /// Spellings that still work, with a notice.
    pub retired: &'static [&'static str],
    /// What took the place of a flag that is retired as a whole.
    pub successor: Option<&'static str>,
    /// The word that stands for the flag's value in help. It is `None` if the flag takes no value.
    pub value: Option<&'static str>,
    pub offer: Offer,
    /// Whether the flag is read only before the ref. After the ref, the same word goes to the agent.
    pub before_ref: bool,
    pub help: &'static str,
}

/// A flag that takes no value.
pub const fn switch(name: &'static str, help: &'static str) -> Flag {
    Flag {
        name,
        short: None,
        unlisted: None,
        retired: &[],
        successor: None,
        value: None,
        offer: Offer::Nothing,
        before_ref: false,
        help,
    }
}

/// A flag that takes a value.
pub const fn valued(name: &'static str, placeholder: &'static str, help: &'static str) -> Flag {
    Flag { value: Some(placeholder), ..switch(name, help) }
}

/// The same flag, read only before the ref.
pub const fn early(flag: Flag) -> Flag {
    Flag { before_ref: true, ..flag }
}

impl Flag {
    /// The same flag, with what completion offers for its value.
    pub const fn offering(self, offer: Offer) -> Flag {
        Flag { offer, ..self }
    }

    /// The spellings that help and completion show.
    pub fn listed_spellings(&self) -> impl Iterator<Item = &'static str> {
        self.short.into_iter().chain([self.name]).filter(|_| self.successor.is_none())
    }

    /// Whether `word` is any of its spellings, a retired one too.
    pub fn is_spelt(&self, word: &str) -> bool {
        [Some(self.name), self.short, self.unlisted].contains(&Some(word))
            || self.retired.contains(&word)
    }
}
