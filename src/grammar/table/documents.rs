//! The verbs for profiles and policies.

use super::parts::*;
use crate::grammar::Need::*;
use crate::grammar::flags::*;
use crate::grammar::{Offer, Operand, Verb};

pub const VERBS: &[Verb] = &[
    Verb { name: "agent ls", summary: "list the agents", ..REPORT },
    Verb {
        name: "agent show",
        usage: &["<agent>"],
        summary: "print an agent's profile",
        operands: &[AGENT],
        flags: &[&JSON],
        ..PLAIN
    },
    Verb {
        name: "agent new",
        usage: &["<name> --from <agent>"],
        summary: "copy an agent under a name of your own",
        operands: &[NEW_NAME],
        flags: &[&FROM_AGENT, &JSON, &FORCE],
        ..PLAIN
    },
    Verb {
        name: "agent edit",
        usage: &["<name>"],
        summary: "open one of your agents in $VISUAL or $EDITOR",
        operands: &[OWN_AGENT],
        ..PLAIN
    },
    Verb {
        name: "agent rm",
        usage: &["<name>"],
        summary: "delete one of your agents",
        operands: &[OWN_AGENT],
        flags: &[&YES],
        ..PLAIN
    },
    Verb {
        name: "agent import",
        usage: &["<file>"],
        summary: "add a profile from a file, or from stdin with -",
        operands: &[operand("file", Required, Offer::Files)],
        ..PLAIN
    },
    Verb {
        name: "agent export",
        usage: &["<agent> [name]"],
        summary: "print an agent's profile, or copy it under a name",
        operands: &[AGENT, Operand { need: Optional, ..NEW_NAME }],
        flags: &[&JSON, &FORCE],
        ..PLAIN
    },
    Verb { name: "policy ls", summary: "list the policies, and what binds each", ..PLAIN },
    Verb {
        name: "policy create",
        usage: &["<name>"],
        summary: "write a starter policy, and open it in your editor",
        operands: &[NEW_NAME],
        flags: &[&FORCE, &FROM_SANDBOX],
        ..PLAIN
    },
    Verb {
        name: "policy edit",
        usage: &["<name>"],
        summary: "open a policy in your editor",
        operands: &[POLICY],
        flags: &[&EVEN_IF_BOUND],
        ..PLAIN
    },
    Verb {
        name: "policy allow",
        usage: &["<name> <host>|<cidr>..."],
        summary: "add allow rules to a policy",
        details: "The file keeps its comments. As with edit, attach and detach, running sandboxes follow at once.",
        operands: &[
            POLICY,
            operand("host", Required, Offer::Nothing),
            operand("host", Any, Offer::Nothing),
        ],
        ..PLAIN
    },
    Verb {
        name: "policy show",
        usage: &["<name>"],
        summary: "print a policy as brig reads it",
        operands: &[POLICY],
        flags: &[&JSON],
        ..PLAIN
    },
    Verb {
        name: "policy rm",
        usage: &["<name>"],
        summary: "delete a policy",
        operands: &[POLICY],
        flags: &[&EVEN_IF_BOUND],
        ..PLAIN
    },
    Verb {
        name: "policy attach",
        usage: &["<policy> <agent>"],
        summary: "bind a policy to an agent, or to one of its sessions",
        operands: &[POLICY, AGENT],
        flags: &[&LABEL],
        ..PLAIN
    },
    Verb {
        name: "policy detach",
        usage: &["<policy> <agent>"],
        summary: "unbind a policy",
        operands: &[POLICY, AGENT],
        flags: &[&LABEL],
        ..PLAIN
    },
    Verb {
        name: "policy check",
        usage: &["<agent>"],
        summary: "list the policies that are bound to a run",
        operands: &[Operand { need: Subject, ..AGENT }],
        flags: &[&LABEL],
        ..PLAIN
    },
];
