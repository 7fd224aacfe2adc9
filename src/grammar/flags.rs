//! Every flag except those of the settings, which `brig_config::settings` declares. Each flag's help text says what
//! it is for.

use brig_config::flag::{early, switch, valued};
use brig_config::settings;

use super::{Flag, Offer};

/// The flags that go before the verb.
pub const GLOBAL: &[&Flag] = &[&VERBOSE, &QUIET, &JSON];

/// The flags that describe a sandbox, which `run` and every other verb with `Verb::run_line` take.
pub fn run_line() -> impl Iterator<Item = &'static Flag> {
    let of_settings =
        settings::ALL.iter().flat_map(|setting| setting.flags()).map(|each| &each.flag);
    of_settings.chain([&HOME, &DETACH, &ENV, &ENV_FILE, &SESSION_NAME, &LATE_QUIET])
}

/// The flags that name a Brigfile's target in place of a ref.
pub const OF_TARGET: &[&Flag] = &[&TARGET, &SESSION_OF_TARGET, &BRIGFILE];

/// The flags that say how one command is run.
pub const OF_COMMAND: [&Flag; 3] = [&BACKGROUND, &TIMEOUT, &REMOVE];

pub const VERBOSE: Flag = switch("--verbose", "print the execution envelope before a run");
pub const QUIET: Flag =
    Flag { short: Some("-q"), ..switch("--quiet", "hide warnings and progress, never errors") };
pub const JSON: Flag = switch("--json", "print JSON");

pub const IMAGE: Flag = settings::IMAGE.flags[0].flag;
pub const HOME: Flag = Flag {
    retired: &["-w", "--workspace"],
    offer: Offer::Directories,
    ..valued("--home", "PATH", "the host directory to mount as the guest home")
};
pub const MEM: Flag = settings::MEM.flags[0].flag;
pub const CPUS: Flag = settings::CPUS.flags[0].flag;
pub const NO_PROJECT: Flag = switch("--no-project", "mount no project, not even the last one");
pub const DETACH: Flag = Flag {
    short: Some("-d"),
    ..switch("--detach", "start the sandbox, print its name and exit (run only)")
};
pub const NETWORK: Flag = settings::NETWORK.flags[0].flag;
pub const GIT_REMOTE: Flag = settings::GIT_SCOPE.flags[1].flag;
pub const PRINT_LINK: Flag =
    switch("--no-browser", "print the link or the device code, as on a server");
pub const SSO: Flag = switch("--sso", "go straight to your company's single sign-on");
pub const INSTALL: Flag =
    switch("--install", "save it, and add one Include for it to ~/.ssh/config, after asking");
pub const ENV: Flag = early(valued(
    "--env",
    "NAME[=VALUE]",
    "pass a variable, by default with your own value; repeatable; a project session keeps each NAME that has no \
     value, and `none` forgets them",
));
pub const ENV_FILE: Flag = early(Flag {
    offer: Offer::Files,
    ..valued(
        "--env-file",
        "PATH",
        "pass the variables in this file of NAME=VALUE lines to this command; repeatable",
    )
});
pub const BACKGROUND: Flag =
    early(switch("--background", "start the command held, print the ref and exit"));
pub const TIMEOUT: Flag = early(valued(
    "--timeout",
    "TIME",
    "after this long, such as 30m, end the command and all that it started, and exit 124",
));
pub const REMOVE: Flag = early(switch(
    "--rm",
    "make a new sandbox, and remove it afterwards unless changes are pending",
));
pub const TARGET: Flag = early(Flag {
    offer: Offer::Targets,
    ..valued("--target", "NAME", "that target of the project's Brigfile")
});
pub const SESSION_OF_TARGET: Flag =
    early(valued("--session", "NAME", "a further session of the target"));
pub const BRIGFILE: Flag = early(Flag {
    short: Some("-f"),
    offer: Offer::Files,
    ..valued("--file", "PATH", "another Brigfile, whose directory is then the project")
});
pub const APPROVE: Flag = early(valued(
    "--approve",
    "DIGEST",
    "approve the target's run that has this digest, with no question",
));
pub const RECREATE: Flag =
    early(switch("--recreate", "make the target's sandbox anew, and keep its home"));
pub const ORIGINS: Flag =
    switch("--origins", "also say which layer each setting's value comes from");
pub const SCHEMA: Flag = switch("--schema", "print the JSON Schema of a Brigfile, for editors");
/// The retired way to give a session's label.
pub const SESSION_NAME: Flag =
    Flag { short: Some("-n"), successor: Some("<agent>@<label>"), ..valued("--name", "NAME", "") };
/// `-q` after the verb, which is a retired place for it.
pub const LATE_QUIET: Flag = Flag { successor: Some("-q before the verb"), ..QUIET };

pub const ALL: Flag = switch("--all", "every sandbox, after asking");
pub const ALL_PORTS: Flag = Flag { help: "every port", ..ALL };
pub const ALWAYS: Flag = switch("--always", "for all projects");
pub const WHOLE_REPORT: Flag = Flag { help: "all that is recorded, however long", ..ALL };
pub const SINCE: Flag = valued("--since", "DURATION", "go back this far, such as 2h");
pub const DRY_RUN: Flag = switch("--dry-run", "say what would happen, and change nothing");
pub const YES: Flag = Flag { short: Some("-y"), ..switch("--yes", "answer yes in advance") };
pub const REFS_ONLY: Flag = Flag { help: "print refs only, one to a line", ..QUIET };
pub const STAT: Flag = switch("--stat", "one line for each file, in place of the patch");
pub const MARKERS: Flag =
    switch("--markers", "write git's conflict markers where texts do not merge");
pub const COMMITS: Flag = switch("--commits", "bring only the commits, and touch no file");
pub const LIST: Flag = switch("--list", "list what can be taken back, the newest first");
pub const STEPS: Flag = valued("--steps", "N", "take back the last N, and not only the last");
pub const SHOWN_STEPS: Flag =
    Flag { help: "show the last N steps, in place of the last run", ..STEPS };
pub const WHOLE_RUN: Flag = switch("--run", "take back every step of the last run");
pub const MINE: Flag = switch("--mine", "count the steps of `brig cp` and SSH sessions too");
pub const FORGET: Flag = switch("--forget", "delete the project's whole history, after asking");
pub const PURGE: Flag = switch("--purge", "delete for good, with what was moved aside earlier");
pub const UNDO_REMOVAL: Flag =
    switch("--undo", "bring back a sandbox that was moved aside; with no ref, list them");
pub const EVEN_IF_CHANGED: Flag =
    Flag { help: "also take back files where your own edits do not merge", ..FORCE };
pub const PREFER_SANDBOX: Flag = Flag {
    help: "take the sandbox's file as it is, for each conflict and each file that is named",
    ..FORCE
};
pub const HOST_FILES: Flag =
    switch("--host-files", "list what the host image takes from this machine's /etc and /var");
pub const FOLLOW: Flag = switch("--follow", "keep printing as lines arrive");
pub const TAIL: Flag = valued("--tail", "N", "the last N lines only; -1, the default, means all");
pub const RAW: Flag = switch("--raw", "keep terminal control sequences");
pub const GATEWAY: Flag = switch("--gateway", "the network gateway's log, not the console");
pub const SUPERVISOR: Flag =
    switch("--supervisor", "what the sandbox's processes on the host have logged");
pub const OUTPUT: Flag = switch("--output", "what a held command wrote, with credentials masked");
pub const RUN_NUMBER: Flag =
    valued("--run", "N", "the run of that number in `brig report`, not the newest");
pub const FROM_AGENT: Flag =
    Flag { offer: Offer::Agents, ..valued("--from", "AGENT", "the agent to copy") };
pub const FROM_SANDBOX: Flag = Flag {
    offer: Offer::Sessions,
    ..valued("--from", "REF", "allow what that sandbox reached and deny the rest; opens no editor")
};
pub const FORCE: Flag =
    Flag { short: Some("-f"), ..switch("--force", "overwrite a file that exists") };
pub const REPLACE_IMAGE: Flag = Flag { help: "replace a saved image of that name", ..FORCE };
pub const EVEN_IF_BOUND: Flag = Flag { help: "go ahead though the policy is bound", ..FORCE };
pub const LABEL: Flag =
    Flag { short: Some("-n"), ..valued("--name", "LABEL", "one session, in place of every run") };
pub const VALUE_FILE: Flag = Flag {
    short: Some("-f"),
    offer: Offer::Files,
    ..valued("--file", "FILE", "store this file's bytes as they are; - is stdin")
};
pub const STDIN: Flag = switch("--stdin", "read the value from stdin, which is the default");
pub const FROM_COMMAND: Flag =
    valued("--from-command", "SCRIPT", "take one secret's value from this shell command's output");
pub const REPLACE: Flag = Flag { help: "replace a value that was stored by hand", ..YES };
pub const JOBS: Flag =
    valued("--jobs", "N", "how many tasks run at once; by default, as many as memory allows");
pub const KUBE_CONTEXT: Flag =
    valued("--kube-context", "NAME", "run the tasks as Jobs, on this context of kubectl's");
pub const NAMESPACE: Flag =
    valued("--namespace", "NS", "their namespace, in place of the context's");
pub const BATCH_DRY_RUN: Flag =
    Flag { help: "print the tasks, or for a cluster the manifests, and start nothing", ..DRY_RUN };
pub const APPROVE_BATCH: Flag =
    valued("--approve", "DIGEST", "approve the batch that has this digest, with no question");
pub const EVEN_IF_PENDING: Flag = Flag { help: "also drop the work that is pending", ..FORCE };
