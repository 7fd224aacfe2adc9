//! Every verb, in the order that help lists them.

use super::Need::{self, Any, Optional, Required, Subject};
use super::flags::*;
use super::{Offer, Operand, Verb};
use crate::completion;
use crate::verbs::{
    agent, doctor, help, info, kernel, logs, ls, plan, policy, rm, run, secret, stop, telemetry,
    version,
};

const fn operand(name: &'static str, need: Need, offer: Offer) -> Operand {
    Operand { name, need, offer }
}

const REF: Operand = operand("ref", Subject, Offer::AgentsAndSessions);
const SESSION: Operand = operand("ref", Subject, Offer::Sessions);
const PROJECT: Operand = operand("project", Optional, Offer::Directories);
const AGENT: Operand = operand("agent", Required, Offer::Agents);
const OWN_AGENT: Operand = operand("name", Required, Offer::AgentFiles);
const NEW_NAME: Operand = operand("name", Required, Offer::Nothing);
const POLICY: Operand = operand("policy", Required, Offer::Policies);

const SECRET: Operand = operand("name", Required, Offer::Nothing);

const PLAIN: Verb = Verb {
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
    run: help::run,
};
const REPORT: Verb = Verb { flags: &[&JSON], global_json: true, ..PLAIN };

const RUN: Verb = Verb {
    name: "run",
    usage: &["<ref> [project] [args...]"],
    summary: "start the sandbox, and run the agent in it",
    details: "A ref is <agent>, or <agent>@<label> for a session with its own sandbox and guest home. The project \
              is mounted at /work/<basename>; with none named, the session's last one is. The words after it, and \
              all after --, go to the agent.",
    operands: &[REF, PROJECT],
    flags: &[&NO_PROJECT, &JSON],
    run_line: true,
    has_tail: true,
    run: run::run,
    ..REPORT
};
const SH: Verb = Verb {
    name: "sh",
    usage: &["<ref> [command...]", "<ref> -c '<script>' [args...]"],
    summary: "open a login shell in the sandbox, or run a command there",
    details: "Starts the sandbox if it is not running. Each word is one argument, and is not parsed again. For \
              pipes and globs, pass a script with -c; -ec, -xc and -uc work as they do for sh.",
    operands: &[REF],
    run_line: true,
    has_tail: true,
    run: run::sh,
    ..REPORT
};
const INFO: Verb = Verb {
    name: "info",
    usage: &["<ref>"],
    summary: "print the execution envelope, and boot nothing",
    details: "Credentials are shown by name. Exits 6 when a required secret is missing.",
    operands: &[REF],
    run_line: true,
    run: info::run,
    ..REPORT
};

const SECRET_CREATE: Verb = Verb {
    name: "secret create",
    usage: &["<name> [-f FILE]"],
    summary: "store a new secret, from stdin or a file",
    details: "Stdin loses one final newline. A value has 1 to 65536 bytes, and is never an argument.",
    // The verb refuses a second word itself, without repeating it.
    operands: &[SECRET, Operand { need: Any, ..SECRET }],
    flags: &[&VALUE_FILE, &STDIN],
    run: secret::create,
    ..PLAIN
};

pub const VERBS: &[Verb] = &[
    RUN,
    SH,
    Verb {
        name: "stop",
        usage: &["<ref>"],
        summary: "stop the sandbox, and keep its root and guest home",
        operands: &[SESSION],
        run_line: true,
        run: stop::run,
        ..PLAIN
    },
    Verb {
        name: "rm",
        usage: &["<ref> [--dry-run]", "--all [--dry-run] [-y]"],
        summary: "stop the sandbox and remove it",
        details: "Deletes its root, and a guest home that brig made. Your project, and a guest home that you \
                  named, stay.",
        operands: &[Operand { need: Optional, ..SESSION }],
        flags: &[&ALL, &DRY_RUN, &YES],
        run_line: true,
        run: rm::run,
        ..PLAIN
    },
    Verb {
        name: "ls",
        summary: "list the sandboxes",
        flags: &[&REFS_ONLY, &JSON],
        run: ls::run,
        ..REPORT
    },
    Verb {
        name: "logs",
        usage: &["<ref> [--follow] [--tail N] [--raw]", "--gateway [<ref>]"],
        summary: "print the sandbox's console, or its gateway's log",
        operands: &[Operand { need: Optional, ..SESSION }],
        flags: &[&FOLLOW, &TAIL, &RAW, &GATEWAY, &SESSION_NAME, &LATE_QUIET],
        run: logs::run,
        ..PLAIN
    },
    INFO,
    Verb {
        name: "plan",
        usage: &["<ref> [project]"],
        summary: "print what a run would be allowed, with a digest",
        details: "Reads the line as run does. Starts nothing, opens no secret and writes no file. A run that \
                  would be refused shows a REFUSED row, and plan still exits 0.",
        run: plan::run,
        ..RUN
    },
    Verb { name: "agent ls", summary: "list the agents", run: agent::ls, ..REPORT },
    Verb {
        name: "agent show",
        usage: &["<agent>"],
        summary: "print an agent's profile",
        operands: &[AGENT],
        flags: &[&JSON],
        run: agent::export,
        ..PLAIN
    },
    Verb {
        name: "agent new",
        usage: &["<name> --from <agent>"],
        summary: "copy an agent under a name of your own",
        operands: &[NEW_NAME],
        flags: &[&FROM_AGENT, &JSON, &FORCE],
        run: agent::new,
        ..PLAIN
    },
    Verb {
        name: "agent edit",
        usage: &["<name>"],
        summary: "open one of your agents in $VISUAL or $EDITOR",
        operands: &[OWN_AGENT],
        run: agent::edit,
        ..PLAIN
    },
    Verb {
        name: "agent rm",
        usage: &["<name>"],
        summary: "delete one of your agents",
        operands: &[OWN_AGENT],
        flags: &[&YES],
        run: agent::rm,
        ..PLAIN
    },
    Verb {
        name: "agent import",
        usage: &["<file>"],
        summary: "add a profile from a file, or from stdin with -",
        operands: &[operand("file", Required, Offer::Files)],
        run: agent::import,
        ..PLAIN
    },
    Verb {
        name: "agent export",
        usage: &["<agent> [name]"],
        summary: "print an agent's profile, or copy it under a name",
        operands: &[AGENT, Operand { need: Optional, ..NEW_NAME }],
        flags: &[&JSON, &FORCE],
        run: agent::export,
        ..PLAIN
    },
    Verb {
        name: "policy ls",
        summary: "list the policies, and what binds each",
        run: policy::ls,
        ..PLAIN
    },
    Verb {
        name: "policy create",
        usage: &["<name>"],
        summary: "write a starter policy, and open it in your editor",
        operands: &[NEW_NAME],
        flags: &[&FORCE],
        run: policy::create,
        ..PLAIN
    },
    Verb {
        name: "policy edit",
        usage: &["<name>"],
        summary: "open a policy in your editor",
        operands: &[POLICY],
        flags: &[&EVEN_IF_BOUND],
        run: policy::edit,
        ..PLAIN
    },
    Verb {
        name: "policy show",
        usage: &["<name>"],
        summary: "print a policy as brig reads it",
        operands: &[POLICY],
        flags: &[&JSON],
        run: policy::show,
        ..PLAIN
    },
    Verb {
        name: "policy rm",
        usage: &["<name>"],
        summary: "delete a policy",
        operands: &[POLICY],
        flags: &[&EVEN_IF_BOUND],
        run: policy::rm,
        ..PLAIN
    },
    Verb {
        name: "policy attach",
        usage: &["<policy> <agent>"],
        summary: "bind a policy to an agent, or to one of its sessions",
        operands: &[POLICY, AGENT],
        flags: &[&LABEL],
        run: policy::attach,
        ..PLAIN
    },
    Verb {
        name: "policy detach",
        usage: &["<policy> <agent>"],
        summary: "unbind a policy",
        operands: &[POLICY, AGENT],
        flags: &[&LABEL],
        run: policy::detach,
        ..PLAIN
    },
    Verb {
        name: "policy check",
        usage: &["<agent>"],
        summary: "list the policies that are bound to a run",
        operands: &[Operand { need: Subject, ..AGENT }],
        flags: &[&LABEL],
        run: policy::check,
        ..PLAIN
    },
    SECRET_CREATE,
    Verb {
        name: "secret update",
        summary: "replace a secret's value",
        run: secret::update,
        ..SECRET_CREATE
    },
    Verb {
        name: "secret read",
        usage: &["<name>"],
        summary: "print a secret's exact bytes",
        operands: &[SECRET],
        run: secret::read,
        ..PLAIN
    },
    Verb {
        name: "secret delete",
        usage: &["<name>"],
        summary: "delete a secret, after asking",
        operands: &[SECRET],
        flags: &[&YES],
        run: secret::delete,
        ..PLAIN
    },
    Verb {
        name: "secret ls",
        summary: "list the secrets, and read no value",
        run: secret::ls,
        ..REPORT
    },
    Verb {
        name: "secret import",
        usage: &["<agent> [name...]"],
        summary: "copy an agent's logins from this machine into the store",
        details: "Reads the sources that the profile declares, once. The stored copy does not follow them.",
        operands: &[Operand { need: Subject, ..AGENT }, Operand { need: Any, ..SECRET }],
        flags: &[&DRY_RUN, &REPLACE, &FROM_COMMAND],
        run: secret::import,
        ..PLAIN
    },
    Verb {
        name: "kernel update",
        summary: "fetch the distribution's current kernel for guests",
        details: "The package is unpacked under brig's data directory and never installed. A running sandbox \
                  keeps its kernel until its next boot.",
        run: kernel::update,
        ..PLAIN
    },
    Verb {
        name: "doctor",
        usage: &["[agent]"],
        summary: "check this machine, and say how to fix what is wrong",
        details: "Exits 4 when there is no usable runtime, and 6 when the secret store does not open.",
        operands: &[Operand { need: Optional, ..AGENT }],
        run: doctor::run,
        ..REPORT
    },
    Verb {
        name: "version",
        summary: "print the version and the build",
        run: version::run,
        ..REPORT
    },
    Verb {
        name: "completion",
        usage: &["bash|zsh|fish"],
        summary: "print a shell's completion script",
        details: "Save it as ~/.local/share/bash-completion/completions/brig, as _brig in a directory of zsh's \
                  fpath, or as ~/.config/fish/completions/brig.fish.",
        operands: &[operand("shell", Required, Offer::Words(&["bash", "zsh", "fish"]))],
        run: completion::script,
        ..PLAIN
    },
    Verb {
        name: "telemetry status",
        summary: "show the recorded answer; this build sends nothing",
        run: telemetry::status,
        ..PLAIN
    },
    Verb {
        name: "telemetry on",
        summary: "record a yes, which hull shares",
        run: telemetry::on,
        ..PLAIN
    },
    Verb {
        name: "telemetry off",
        summary: "record a no, which hull shares",
        run: telemetry::off,
        ..PLAIN
    },
    Verb {
        name: "help",
        usage: &["[command]"],
        summary: "print the usage of a command",
        operands: &[operand("command", Any, Offer::Nothing)],
        ..PLAIN
    },
    Verb {
        name: "exec",
        usage: &["<ref> -- <command...>"],
        summary: "run a command in the sandbox, with no login shell",
        details: "",
        successor: Some("sh <ref> <command...>"),
        run: run::exec,
        ..SH
    },
    Verb {
        name: "create",
        usage: &["<ref> [project]"],
        summary: "start the sandbox, print its name and exit",
        details: "",
        successor: Some("run -d <ref>"),
        run: run::create,
        ..RUN
    },
    Verb { name: "env", successor: Some("info <ref>"), ..INFO },
    Verb {
        name: "reset",
        summary: "stop and remove every sandbox",
        flags: &[&DRY_RUN, &YES],
        successor: Some("rm --all"),
        run: rm::all,
        ..PLAIN
    },
];

pub struct Noun {
    pub name: &'static str,
    pub summary: &'static str,
    pub bare: Bare,
}

/// What a noun with no subverb does.
pub enum Bare {
    ExitsOne,
    ExitsTwo,
    Means(&'static str),
}

pub const NOUNS: &[Noun] = &[
    Noun { name: "agent", summary: "list, copy and edit agent profiles", bare: Bare::ExitsOne },
    Noun {
        name: "policy",
        summary: "write egress policies, and bind them to agents",
        bare: Bare::ExitsOne,
    },
    Noun {
        name: "secret",
        summary: "store the credentials that agents are given",
        bare: Bare::ExitsOne,
    },
    Noun { name: "kernel", summary: "update the guests' kernel", bare: Bare::ExitsTwo },
    Noun {
        name: "telemetry",
        summary: "show or record the answer on usage data",
        bare: Bare::Means("status"),
    },
];

/// Retired spellings that are only other words for a current one.
pub const RENAMED: &[(&str, &str)] = &[
    ("profiles", "agent ls"),
    ("agents", "agent ls"),
    ("profile", "agent"),
    ("template", "agent"),
    ("import", "agent import"),
    ("export", "agent export"),
    ("policies", "policy ls"),
    ("policy list", "policy ls"),
    ("agent list", "agent ls"),
    ("agent save", "agent export"),
    ("agent load", "agent import"),
    ("secret list", "secret ls"),
    ("secret rm", "secret delete"),
];

pub fn verb(name: &str) -> Option<&'static Verb> {
    VERBS.iter().find(|verb| verb.name == name)
}

pub fn noun(name: &str) -> Option<&'static Noun> {
    NOUNS.iter().find(|noun| noun.name == name)
}

pub fn renamed(old: &str) -> Option<&'static str> {
    RENAMED.iter().find(|(retired, _)| *retired == old).map(|(_, new)| *new)
}

/// The current first words, each once.
pub fn commands() -> Vec<&'static str> {
    let current = VERBS.iter().filter(|verb| verb.successor.is_none());
    let mut words: Vec<_> = current.filter_map(|verb| verb.name.split(' ').next()).collect();
    words.dedup();
    words
}

pub fn subverbs(noun: &str) -> Vec<&'static str> {
    VERBS.iter().filter_map(|verb| verb.name.strip_prefix(noun)?.strip_prefix(' ')).collect()
}
