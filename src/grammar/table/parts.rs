//! The operands and defaults that many verbs share.

use crate::grammar::Need::{self, Optional, Required, Subject};
use crate::grammar::flags::JSON;
use crate::grammar::{Offer, Operand, Verb};

pub const fn operand(name: &'static str, need: Need, offer: Offer) -> Operand {
    Operand { name, need, offer }
}

/// A ref that may name a session which does not exist yet, so completion offers agents too.
pub const REF: Operand = operand("ref", Subject, Offer::AgentsAndSessions);
/// A ref for which completion offers only the sessions that exist.
pub const SESSION: Operand = operand("ref", Subject, Offer::Sessions);
pub const PROJECT: Operand = operand("project", Optional, Offer::Directories);
pub const AGENT: Operand = operand("agent", Required, Offer::Agents);
/// An agent whose profile is a file of the user's.
pub const OWN_AGENT: Operand = operand("name", Required, Offer::AgentFiles);
pub const NEW_NAME: Operand = operand("name", Required, Offer::Nothing);
pub const POLICY: Operand = operand("policy", Required, Offer::Policies);
pub const IMAGE_NAME: Operand = operand("image", Required, Offer::Agents);
pub const SECRET: Operand = operand("name", Required, Offer::Nothing);
/// The defaults for a verb: no operands and no flags.
pub const PLAIN: Verb = Verb {
    name: "",
    usage: &[""],
    summary: "",
    details: "",
    operands: &[],
    flags: &[],
    run_line: false,
    has_tail: false,
    global_json: false,
    successor: None,
};

/// The defaults for a verb that takes `--json`, before or after its name.
pub const REPORT: Verb = Verb { flags: &[&JSON], global_json: true, ..PLAIN };
