//! The verbs for logins, secrets and images.

use super::parts::*;
use crate::grammar::Need::*;
use crate::grammar::flags::*;
use crate::grammar::{Operand, Verb};

const SECRET_CREATE: Verb = Verb {
    name: "secret create",
    usage: &["<name> [-f FILE]"],
    summary: "store a new secret, from stdin or a file",
    details: "Stdin loses one final newline. A value has 1 to 65536 bytes, and is never an argument.",
    // A second operand is let through, so that the verb can refuse it without printing what may be the secret.
    operands: &[SECRET, Operand { need: Any, ..SECRET }],
    flags: &[&VALUE_FILE, &STDIN],
    ..PLAIN
};

pub const VERBS: &[Verb] = &[
    Verb {
        name: "login",
        usage: &["<agent>"],
        summary: "log an agent in once, for all of its sandboxes",
        details: "Runs the agent's own login in a throwaway sandbox. The tokens go to the secret store, and into no guest. This machine's own login is not touched.",
        operands: &[AGENT],
        flags: &[&IMAGE, &PRINT_LINK, &SSO, &JSON],
        ..REPORT
    },
    Verb {
        name: "logout",
        usage: &["<agent>"],
        summary: "delete that login, and take it from the running sandboxes",
        operands: &[AGENT],
        ..REPORT
    },
    SECRET_CREATE,
    Verb { name: "secret update", summary: "replace a secret's value", ..SECRET_CREATE },
    Verb {
        name: "secret read",
        usage: &["<name>"],
        summary: "print a secret's exact bytes",
        operands: &[SECRET],
        ..PLAIN
    },
    Verb {
        name: "secret delete",
        usage: &["<name>"],
        summary: "delete a secret, after asking",
        operands: &[SECRET],
        flags: &[&YES],
        ..PLAIN
    },
    Verb { name: "secret ls", summary: "list the secrets, and read no value", ..REPORT },
    Verb {
        name: "secret import",
        usage: &["<agent> [name...]"],
        summary: "copy an agent's logins from this machine into the store",
        details: "Reads the sources that the profile declares, once. The stored copy does not follow them.",
        operands: &[Operand { need: Subject, ..AGENT }, Operand { need: Any, ..SECRET }],
        flags: &[&DRY_RUN, &REPLACE, &FROM_COMMAND],
        ..PLAIN
    },
    Verb { name: "image ls", summary: "list the images, with their sizes and sandboxes", ..REPORT },
    Verb {
        name: "image pull",
        usage: &["<image>|<agent>"],
        summary: "fetch and verify an image, or its newest version",
        details: "A sandbox that exists keeps the image that it was made from.",
        operands: &[IMAGE_NAME],
        ..REPORT
    },
    Verb {
        name: "image save",
        usage: &["<ref> <name>"],
        summary: "keep a sandbox's root as the image local:<name>",
        details: "What was installed in the sandbox is kept. Its home, its project and its tmpfs are not.",
        operands: &[Operand { need: Required, ..SESSION }, NEW_NAME],
        flags: &[&REPLACE_IMAGE, &JSON],
        ..REPORT
    },
    Verb {
        name: "image rm",
        usage: &["<image>|<agent>|<id>"],
        summary: "remove an image that no sandbox uses",
        operands: &[IMAGE_NAME],
        ..REPORT
    },
    Verb {
        name: "image prune",
        summary: "remove every pulled image that no sandbox uses",
        details: "Unfinished downloads and cached set-up steps go too. Saved images stay.",
        flags: &[&DRY_RUN, &JSON],
        ..REPORT
    },
];
