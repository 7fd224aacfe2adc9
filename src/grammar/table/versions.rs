//! The verbs that show, take and take back a sandbox's changes.

use super::parts::*;
use crate::grammar::Need::*;
use crate::grammar::flags::*;
use crate::grammar::{Offer, Operand, Verb};

const PATHS: Operand = operand("path", Any, Offer::Files);

pub const VERBS: &[Verb] = &[
    Verb {
        name: "diff",
        usage: &["<ref> [paths...] [--steps N] [--stat]"],
        summary: "show what a sandbox has changed",
        details: "Under --review, that is all that is pending. Otherwise it is the last run that changed a file which git does not ignore. \
                  Paths are relative to the project. Files that git ignores are summed up, unless a path names them.",
        operands: &[SESSION, PATHS],
        flags: &[&STAT, &SHOWN_STEPS, &MINE, &JSON],
        ..REPORT
    },
    Verb {
        name: "apply",
        usage: &["<ref> [paths...] [--markers | --force] [-y]", "<ref> --commits [-y]"],
        summary: "merge a review's changes into the project, after asking",
        details: "If one of them does not merge with your own edits, nothing is applied. With --markers the rest is, and it still \
                  exits 1. With no paths, the sandbox's commits arrive as branches named brig/<agent>/<branch>.",
        operands: &[SESSION, PATHS],
        flags: &[&YES, &MARKERS, &PREFER_SANDBOX, &COMMITS, &JSON],
        ..REPORT
    },
    Verb {
        name: "discard",
        usage: &["<ref> [paths...]"],
        summary: "drop those changes",
        details: "With no paths, the sandbox's commits and ignored files go too. A path such as node_modules drops the sandbox's own, also with no review, so that it has yours again.",
        operands: &[SESSION, PATHS],
        ..REPORT
    },
    Verb {
        name: "sync",
        usage: &["<ref> [--markers]"],
        summary: "merge your newer edits into a sandbox under review",
        details: "If one of them does not merge with the sandbox's, nothing is synced. With --markers the rest is, and it still exits 1.",
        operands: &[SESSION],
        flags: &[&MARKERS, &JSON],
        ..REPORT
    },
    Verb {
        name: "undo",
        usage: &[
            "<ref> [paths...] [--steps N | --run] [--mine] [--force] [-y]",
            "<ref> --list",
            "<ref> --forget [-y]",
        ],
        summary: "take back the last turn, apply, discard or undo, after asking",
        details: "Your own edits stay. No git object is deleted, and a ref moves only if it is where the sandbox left it. \
                  It exits 1 if it could not do all of it. The ref `.` has the steps of all the project's sandboxes, removed ones too.",
        operands: &[SESSION, PATHS],
        flags: &[&YES, &LIST, &STEPS, &WHOLE_RUN, &MINE, &EVEN_IF_CHANGED, &FORGET, &JSON],
        ..REPORT
    },
    Verb {
        name: "checkpoint create",
        usage: &["<ref> [name]"],
        summary: "save the sandbox's root, its home and its state of the project",
        details: "A running sandbox is frozen for a moment, and goes on.",
        operands: &[SESSION, Operand { need: Optional, ..NEW_NAME }],
        ..REPORT
    },
    Verb {
        name: "checkpoint ls",
        usage: &["<ref>"],
        summary: "list a sandbox's checkpoints",
        operands: &[SESSION],
        ..REPORT
    },
    Verb {
        name: "checkpoint rm",
        usage: &["<ref> <name>"],
        summary: "delete a checkpoint",
        operands: &[SESSION, NEW_NAME],
        ..REPORT
    },
    Verb {
        name: "checkpoint restore",
        usage: &["<ref> <name> [--force] [-y]"],
        summary: "go back to a checkpoint, after asking",
        details: "First makes a checkpoint of the present. A running sandbox restarts. Your own edits to the project stay.",
        operands: &[SESSION, NEW_NAME],
        flags: &[&YES, &EVEN_IF_CHANGED, &JSON],
        ..REPORT
    },
    Verb {
        name: "fork",
        usage: &["<ref> <label>"],
        summary: "copy a sandbox to <agent>@<label>, under --snapshot",
        details: "The copy has the root, the home, the state of the project, and every restriction. It is not started.",
        operands: &[SESSION, operand("label", Required, Offer::Nothing)],
        ..REPORT
    },
];
