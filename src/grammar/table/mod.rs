//! Every verb, in the order that help lists them.

mod batch;
mod brigfile;
mod documents;
mod machine;
mod network;
mod parts;
mod sandboxes;
mod stores;
mod versions;

use super::Verb;

const GROUPS: [&[Verb]; 8] = [
    sandboxes::VERBS,
    versions::VERBS,
    batch::VERBS,
    network::VERBS,
    brigfile::VERBS,
    documents::VERBS,
    stores::VERBS,
    machine::VERBS,
];

/// Every verb, with the retired ones last.
pub fn verbs() -> impl Iterator<Item = &'static Verb> {
    GROUPS.into_iter().chain([sandboxes::RETIRED]).flatten()
}

/// A first word that only groups subverbs, such as `policy`.
pub struct Noun {
    pub name: &'static str,
    pub summary: &'static str,
    pub bare: Bare,
}

/// What a noun with no subverb does.
pub enum Bare {
    /// The command fails with exit code 1.
    ExitsOne,
    /// The command fails as a usage error, with exit code 2.
    ExitsTwo,
    /// The command runs this subverb.
    Runs(&'static str),
}

pub const NOUNS: &[Noun] = &[
    Noun {
        name: "checkpoint",
        summary: "save a sandbox's state, and go back to it",
        bare: Bare::ExitsTwo,
    },
    Noun {
        name: "batch",
        summary: "run many tasks at once, here or on Kubernetes",
        bare: Bare::ExitsTwo,
    },
    Noun {
        name: "network",
        summary: "publish ports, and see where a sandbox connects",
        bare: Bare::ExitsTwo,
    },
    Noun {
        name: "target",
        summary: "list the targets of the project's Brigfile",
        bare: Bare::ExitsTwo,
    },
    Noun { name: "agent", summary: "list, copy and edit agent profiles", bare: Bare::ExitsOne },
    Noun {
        name: "policy",
        summary: "write egress policies, and bind them to agents",
        bare: Bare::ExitsOne,
    },
    Noun {
        name: "secret",
        summary: "store the credentials that agents are given",
        bare: Bare::ExitsOne,
    },
    Noun { name: "image", summary: "pull, save and remove images", bare: Bare::ExitsTwo },
    Noun { name: "kernel", summary: "update the guests' kernel", bare: Bare::ExitsTwo },
    Noun {
        name: "telemetry",
        summary: "show or record the answer on usage data",
        bare: Bare::Runs("status"),
    },
];

/// The retired spellings that are only other words for a current verb or noun, each with its current spelling.
pub const RENAMED: &[(&str, &str)] = &[
    ("profiles", "agent ls"),
    ("agents", "agent ls"),
    ("profile", "agent"),
    ("template", "agent"),
    ("import", "agent import"),
    ("export", "agent export"),
    ("policies", "policy ls"),
    ("policy list", "policy ls"),
    ("agent list", "agent ls"),
    ("agent save", "agent export"),
    ("agent load", "agent import"),
    ("secret list", "secret ls"),
    ("secret rm", "secret delete"),
];

pub fn verb(name: &str) -> Option<&'static Verb> {
    verbs().find(|verb| verb.name == name)
}

pub fn noun(name: &str) -> Option<&'static Noun> {
    NOUNS.iter().find(|noun| noun.name == name)
}

/// The current spelling of a retired one.
pub fn renamed(old: &str) -> Option<&'static str> {
    RENAMED.iter().find(|(retired, _)| *retired == old).map(|(_, new)| *new)
}

/// The first words of the verbs that are not retired, each once.
pub fn commands() -> Vec<&'static str> {
    let current = verbs().filter(|verb| verb.successor.is_none());
    let mut words: Vec<_> = current.filter_map(|verb| verb.name.split(' ').next()).collect();
    words.dedup();
    words
}

pub fn subverbs(noun: &str) -> Vec<&'static str> {
    verbs().filter_map(|verb| verb.name.strip_prefix(noun)?.strip_prefix(' ')).collect()
}
