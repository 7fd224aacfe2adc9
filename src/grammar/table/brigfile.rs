//! The verbs for a project's Brigfile, and for the user's config.

use super::parts::*;
use crate::grammar::flags::*;
use crate::grammar::{Need, Offer, Operand, Verb};

pub const VERBS: &[Verb] = &[
    Verb {
        name: "init",
        usage: &["[-f PATH]"],
        summary: "write a Brigfile that fits this project",
        details: "Takes set-up steps from the lock files, and what it can from a devcontainer.json. It names what it \
              could not carry over, and never overwrites a file.",
        flags: &[&BRIGFILE, &JSON],
        ..REPORT
    },
    Verb {
        name: "target ls",
        usage: &["[-f PATH]"],
        summary: "list the targets, each with its profile and that one's source",
        flags: &[&BRIGFILE, &JSON],
        ..REPORT
    },
    Verb {
        name: "config",
        usage: &["[--target NAME]", "--schema"],
        summary: "show the Brigfile or one target, or change your defaults",
        details: "With --target it gives the origin of each value. `brig config set`, `unset` and `edit` change your own defaults.",
        flags: &[
            &TARGET,
            &SESSION_OF_TARGET,
            &BRIGFILE,
            &IMAGE,
            &MEM,
            &CPUS,
            &NETWORK,
            &SCHEMA,
            &JSON,
        ],
        ..REPORT
    },
    Verb {
        name: "config set",
        usage: &["<key> <value>..."],
        summary: "set a default for every agent and target",
        details: "Writes ~/.config/brig/config, and keeps its comments. The keys are those of a profile, as in `mem 8G` \
              or `review true`. A list takes a word for each item.",
        operands: &[
            KEY,
            operand("value", Need::Required, Offer::Nothing),
            operand("value", Need::Any, Offer::Nothing),
        ],
        ..PLAIN
    },
    Verb {
        name: "config unset",
        usage: &["<key>"],
        summary: "remove one of your defaults",
        operands: &[KEY],
        ..PLAIN
    },
    Verb {
        name: "config edit",
        usage: &[""],
        summary: "open your defaults in your editor",
        details: "A new file lists every key. The file is replaced only if your edit loads.",
        ..PLAIN
    },
];

const KEY: Operand = operand("key", Need::Required, Offer::ConfigKeys);
