//! The command line's grammar. One table, in [`table`], drives parsing, help and completion.

pub mod flags;
pub mod help;
mod line;
pub mod table;

pub use brig_config::flag::{Flag, Offer};
pub use line::Line;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Required,
    /// The ref or name that the verb acts on. Its absence exits 1 and not 2, as the contract has
    /// it.
    Subject,
    Optional,
    Any,
}

#[derive(Debug)]
pub struct Operand {
    pub name: &'static str,
    pub need: Need,
    pub offer: Offer,
}

#[derive(Debug)]
pub struct Verb {
    /// One word, or a noun and its subverb.
    pub name: &'static str,
    /// What follows the name, in each of its forms.
    pub usage: &'static [&'static str],
    pub summary: &'static str,
    pub details: &'static str,
    pub operands: &'static [Operand],
    pub flags: &'static [&'static Flag],
    /// It takes [`flags::run_line`] too.
    pub run_line: bool,
    /// The words after its operands are the guest's.
    pub has_tail: bool,
    /// It takes `--json` before the verb too.
    pub global_json: bool,
    /// What took the place of a retired verb.
    pub successor: Option<&'static str>,
}

impl Verb {
    pub fn all_flags(&self) -> impl Iterator<Item = &'static Flag> {
        let shared = flags::run_line().filter(|_| self.run_line);
        let of_target = if self.ref_position().is_some() { flags::OF_TARGET } else { &[] };
        self.flags.iter().copied().chain(shared).chain(of_target.iter().copied())
    }

    /// Which operand is the ref, or for `cp` may begin with it.
    pub fn ref_position(&self) -> Option<usize> {
        let takes_sessions =
            matches!(self.name, "policy attach" | "policy detach" | "policy check" | "doctor");
        self.operands.iter().position(|operand| match operand.name {
            "agent" => takes_sessions,
            name => matches!(name, "ref" | "source"),
        })
    }

    pub fn flag(&self, word: &str) -> Option<&'static Flag> {
        self.all_flags().find(|flag| flag.is_spelt(word))
    }

    /// The operand that stands at `position`.
    pub fn operand(&self, position: usize) -> Option<&'static Operand> {
        let repeating = self.operands.last().filter(|last| last.need == Need::Any);
        self.operands.get(position).or(repeating)
    }
}
