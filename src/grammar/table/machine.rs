//! The verbs about this machine and brig itself.

use super::parts::*;
use crate::grammar::Need::*;
use crate::grammar::{Offer, Operand, Verb};

pub const VERBS: &[Verb] = &[
    Verb {
        name: "kernel update",
        summary: "fetch the distribution's current kernel for guests",
        details: "The package is unpacked under brig's data directory and never installed. A running sandbox \
                  keeps its kernel until its next boot.",
        ..PLAIN
    },
    Verb {
        name: "doctor",
        usage: &["[agent]"],
        summary: "check this machine, and say how to fix what is wrong",
        details: "Exits 4 when there is no usable runtime, and 6 when the secret store does not open.",
        operands: &[Operand { need: Optional, ..AGENT }],
        ..REPORT
    },
    Verb { name: "version", summary: "print the version and the build", ..REPORT },
    Verb {
        name: "completion",
        usage: &["bash|zsh|fish"],
        summary: "print a shell's completion script",
        details: "Save it as ~/.local/share/bash-completion/completions/brig, as _brig in a directory of zsh's \
                  fpath, or as ~/.config/fish/completions/brig.fish.",
        operands: &[operand("shell", Required, Offer::Words(&["bash", "zsh", "fish"]))],
        ..PLAIN
    },
    Verb {
        name: "telemetry status",
        summary: "show the recorded answer; this build sends nothing",
        ..PLAIN
    },
    Verb { name: "telemetry on", summary: "record a yes, which hull shares", ..PLAIN },
    Verb { name: "telemetry off", summary: "record a no, which hull shares", ..PLAIN },
    Verb {
        name: "help",
        usage: &["[command]"],
        summary: "print the usage of a command",
        operands: &[operand("command", Any, Offer::Nothing)],
        ..PLAIN
    },
];
