//! The verbs that act on a sandbox.

use super::parts::*;
use crate::grammar::Need::*;
use crate::grammar::flags::*;
use crate::grammar::{Offer, Operand, Verb};

const RUN: Verb = Verb {
    name: "run",
    usage: &["<ref> [project] [args...]", "[--target NAME] [-- args...]"],
    summary: "start the sandbox, and run the agent in it",
    details: "A ref is <agent>, or <agent>@<label> for a session with its own sandbox and guest home. The project \
              is mounted at /work/<basename>; with none named, the session's last one is. The words after it, and \
              all after --, go to the agent. <agent>@. is the agent's session for the current project, which `brig <agent>` \
runs too, and . is that project's only session. With no ref, it runs a target of the project's Brigfile, once you \
              have approved it.",
    operands: &[REF, PROJECT],
    flags: &[&NO_PROJECT, &JSON, &BACKGROUND, &TIMEOUT, &REMOVE, &APPROVE, &RECREATE],
    run_line: true,
    has_tail: true,
    ..REPORT
};
const SH: Verb = Verb {
    name: "sh",
    usage: &["<ref> [command...]", "<ref> -c '<script>' [args...]"],
    summary: "open a login shell in the sandbox, or run a command there",
    details: "Starts the sandbox if it is not running. Each word is one argument, and is not parsed again. For \
              pipes and globs, pass a script with -c; -ec, -xc and -uc work as they do for sh.",
    operands: &[REF],
    flags: &[&JSON, &BACKGROUND, &TIMEOUT, &REMOVE, &APPROVE, &RECREATE],
    run_line: true,
    has_tail: true,
    ..REPORT
};
const INFO: Verb = Verb {
    name: "info",
    usage: &["<ref>"],
    summary: "print the execution envelope, and boot nothing",
    details: "Credentials are shown by name. Exits 6 when a required secret is missing.",
    operands: &[REF],
    flags: &[&JSON, &HOST_FILES],
    run_line: true,
    ..REPORT
};

pub const VERBS: &[Verb] = &[
    RUN,
    SH,
    Verb {
        name: "attach",
        usage: &["<ref>"],
        summary: "return to a command that the sandbox holds",
        details: "A sandbox holds a project session's agent, and whatever --background starts. Ctrl-\\ and then d \
              detaches, as closing the terminal does. Several terminals may attach; the command has the size of \
              the one that last typed.",
        operands: &[SESSION],
        flags: &[&RUN_NUMBER],
        ..PLAIN
    },
    Verb {
        name: "wait",
        usage: &["<ref>"],
        summary: "wait for the newest held command, and exit with its status",
        details: "Returns at once if it has ended. Exits 1 if the sandbox stopped first, and 3 if there was none.",
        operands: &[SESSION],
        flags: &[&RUN_NUMBER, &JSON],
        ..REPORT
    },
    Verb {
        name: "report",
        usage: &["<ref> [--since DURATION] [--all]"],
        summary: "show what the sandbox ran, changed, reached and used",
        details: "Covers the last day, or the newest run if that is older, on one screen. Risky files come first. \
              It reads the host's own records, so it works on a stopped sandbox.",
        operands: &[SESSION],
        flags: &[&SINCE, &WHOLE_REPORT, &JSON],
        ..REPORT
    },
    Verb {
        name: "cp",
        usage: &["<ref>:<path> <host path>", "<host path> <ref>:<path>"],
        summary: "copy a file or a tree out of the sandbox, or into it",
        details: "Works as cp -r does. A path in the guest starts from the project, and ~ is the guest's home. No \
              link is followed on this machine. A stopped sandbox is started for the copy, and stopped again.",
        operands: &[
            operand("source", Required, Offer::Files),
            operand("target", Required, Offer::Files),
        ],
        ..PLAIN
    },
    Verb {
        name: "ssh-config",
        usage: &["[--install]", "<ref>"],
        summary: "let ssh and editors reach the sandboxes",
        details: "Prints a Host block for <sandbox>.brig. With a ref, it prints that session's host name, and the \
              lines that open it in an editor.",
        operands: &[Operand { need: Optional, ..SESSION }],
        flags: &[&INSTALL, &YES, &JSON],
        ..REPORT
    },
    Verb {
        name: "ssh-proxy",
        usage: &["<host>"],
        summary: "serve SSH on stdin and stdout; ssh runs this",
        operands: &[operand("host", Required, Offer::Nothing)],
        ..PLAIN
    },
    Verb {
        name: "stop",
        usage: &["<ref>"],
        summary: "stop the sandbox, and keep its root and guest home",
        operands: &[SESSION],
        run_line: true,
        ..PLAIN
    },
    Verb {
        name: "rm",
        usage: &[
            "<ref> [--purge] [--dry-run]",
            "--all [--purge] [--dry-run] [-y]",
            "--undo [<ref>]",
        ],
        summary: "stop the sandbox and remove it",
        details: "Deletes its root, and a guest home that brig made. Your project, and a guest home that you \
                  named, stay, and so does the project's history. A project session, a target, a fork, and a sandbox with a \
                  checkpoint or a guest directory are only moved aside, for 7 days.",
        operands: &[Operand { need: Optional, ..SESSION }],
        flags: &[&ALL, &DRY_RUN, &YES, &PURGE, &UNDO_REMOVAL],
        run_line: true,
        ..PLAIN
    },
    Verb { name: "ls", summary: "list the sandboxes", flags: &[&REFS_ONLY, &JSON], ..REPORT },
    Verb {
        name: "logs",
        usage: &[
            "<ref> [--follow] [--tail N] [--raw]",
            "--output <ref> [--run N]",
            "--gateway [<ref>]",
            "--supervisor <ref>",
        ],
        summary: "print the sandbox's console, a held command's output, or another log",
        operands: &[Operand { need: Optional, ..SESSION }],
        flags: &[
            &FOLLOW,
            &TAIL,
            &RAW,
            &OUTPUT,
            &RUN_NUMBER,
            &GATEWAY,
            &SUPERVISOR,
            &SESSION_NAME,
            &LATE_QUIET,
        ],
        ..PLAIN
    },
    INFO,
    Verb {
        name: "plan",
        usage: &["<ref> [project]"],
        summary: "print what a run would be allowed, with a digest",
        details: "Reads the line as run does. Starts nothing, opens no secret and writes no file. A run that \
                  would be refused shows a REFUSED row, and plan still exits 0.",
        flags: &[&NO_PROJECT, &JSON, &BACKGROUND, &TIMEOUT, &REMOVE, &APPROVE, &RECREATE, &ORIGINS],
        ..RUN
    },
];

/// The verbs that still work, with a notice, and that the overview in help leaves out.
pub const RETIRED: &[Verb] = &[
    Verb {
        name: "exec",
        usage: &["<ref> -- <command...>"],
        summary: "run a command in the sandbox, with no login shell",
        details: "",
        successor: Some("sh <ref> <command...>"),
        ..SH
    },
    Verb {
        name: "create",
        usage: &["<ref> [project]"],
        summary: "start the sandbox, print its name and exit",
        details: "",
        successor: Some("run -d <ref>"),
        ..RUN
    },
    Verb { name: "env", successor: Some("info <ref>"), ..INFO },
    Verb {
        name: "reset",
        summary: "stop and remove every sandbox",
        flags: &[&DRY_RUN, &YES],
        successor: Some("rm --all"),
        ..PLAIN
    },
];
