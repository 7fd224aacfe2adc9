//! The command line's grammar. One table, in [`table`], drives parsing, help and completion.

pub mod flags;
pub mod help;
mod line;
pub mod table;

pub use brig_config::flag::{Flag, Offer};
pub use line::Line;

/// Whether an operand must be given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Required,
    /// The ref or name that the verb acts on. Without it brig exits 1 and not 2, as the Go brig does.
    Subject,
    Optional,
    /// The operand may be given any number of times, or not at all.
    Any,
}

/// A positional argument of a verb.
#[derive(Debug)]
pub struct Operand {
    pub name: &'static str,
    pub need: Need,
    /// What shell completion offers for the operand.
    pub offer: Offer,
}

/// A command of brig's, with all that parsing, help and completion need to know of it.
#[derive(Debug)]
pub struct Verb {
    /// The verb as it is typed: one word, or a noun and its subverb.
    pub name: &'static str,
    /// What follows the name, in each of its forms.
    pub usage: &'static [&'static str],
    /// The one-line description in help.
    pub summary: &'static str,
    /// A further paragraph for the verb's own help. It may be empty.
    pub details: &'static str,
    pub operands: &'static [Operand],
    pub flags: &'static [&'static Flag],
    /// The verb also takes the flags of [`flags::run_line`].
    pub run_line: bool,
    /// The words after the verb's operands go to the agent or the command in the guest.
    pub has_tail: bool,
    /// The verb also accepts `--json` as a global flag, before its name.
    pub global_json: bool,
    /// What took the place of a retired verb.
    pub successor: Option<&'static str>,
}

impl Verb {
    /// The verb's own flags, and those that it shares with other verbs. The global flags are not among them.
    pub fn all_flags(&self) -> impl Iterator<Item = &'static Flag> {
        let shared = flags::run_line().filter(|_| self.run_line);
        let of_target = if self.ref_position().is_some() { flags::OF_TARGET } else { &[] };
        self.flags.iter().copied().chain(shared).chain(of_target.iter().copied())
    }

    /// The position of the operand that is the ref, if the verb takes one. For `cp`, that operand may begin with a ref.
    pub fn ref_position(&self) -> Option<usize> {
        let takes_sessions =
            matches!(self.name, "policy attach" | "policy detach" | "policy check" | "doctor");
        self.operands.iter().position(|operand| match operand.name {
            "agent" => takes_sessions,
            name => matches!(name, "ref" | "source"),
        })
    }

    /// The verb's flag of which `word` is a spelling.
    pub fn flag(&self, word: &str) -> Option<&'static Flag> {
        self.all_flags().find(|flag| flag.is_spelt(word))
    }

    /// The operand that stands at `position`.
    pub fn operand(&self, position: usize) -> Option<&'static Operand> {
        let repeating = self.operands.last().filter(|last| last.need == Need::Any);
        self.operands.get(position).or(repeating)
    }
}
