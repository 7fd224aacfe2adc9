//! The verbs for a sandbox's network.

use super::parts::*;
use crate::grammar::Need::*;
use crate::grammar::flags::*;
use crate::grammar::{Offer, Operand, Verb};

const SANDBOX: Operand = Operand { need: Required, ..REF };
const MORE_PORTS: Operand = operand("port", Any, Offer::Nothing);
const LS: Verb = Verb {
    name: "network ls",
    usage: &["<ref>"],
    summary: "list the ports that a sandbox publishes",
    operands: &[SANDBOX],
    flags: &[&JSON, &SESSION_NAME],
    ..REPORT
};

const MORE_SUBJECTS: Operand = operand("host or range", Any, Offer::Nothing);
const ALLOW: Verb = Verb {
    name: "network allow",
    usage: &["<ref> <host or range>... [--always]"],
    summary: "let a project's sandboxes connect there, at once",
    details: "Write a.example.com, a.example.com:443, '*.example.com' or 10.0.0.0/8. Under --git-scope, a repository such as \
              github.com/me/lib joins the scope. It answers the open questions that it covers.",
    operands: &[SANDBOX, Operand { need: Required, ..MORE_SUBJECTS }, MORE_SUBJECTS],
    flags: &[&ALWAYS, &JSON, &SESSION_NAME],
    ..LS
};

pub const VERBS: &[Verb] = &[
    Verb {
        name: "network publish",
        usage: &["<ref> <port>..."],
        summary: "open a guest port on the host, now or at the next boot",
        details: "Write 3000, 8080:80, 0.0.0.0:8080:80 or 5353:53/udp. The sandbox keeps it until unpublish or rm.",
        operands: &[SANDBOX, Operand { need: Required, ..MORE_PORTS }, MORE_PORTS],
        ..LS
    },
    Verb {
        name: "network unpublish",
        usage: &["<ref> <host port>...", "<ref> --all"],
        summary: "close a published port",
        operands: &[SANDBOX, MORE_PORTS],
        flags: &[&ALL_PORTS, &JSON, &SESSION_NAME],
        ..LS
    },
    LS,
    ALLOW,
    Verb {
        name: "network deny",
        summary: "refuse that, and ask no more about it",
        details: "",
        ..ALLOW
    },
    Verb {
        name: "network forget",
        usage: &["<ref> <host or range>..."],
        summary: "take an answer back, or drop an open question",
        details: "",
        flags: LS.flags,
        ..ALLOW
    },
    Verb {
        name: "network rules",
        summary: "list where a sandbox may connect and why, and its open questions",
        ..LS
    },
    Verb {
        name: "network log",
        usage: &["<ref> [--follow]"],
        summary: "list each destination with its verdict, rule, count and bytes",
        details: "The counts last as long as the sandbox. --follow prints a row again when it changes.",
        flags: &[&FOLLOW, &JSON],
        ..LS
    },
];
