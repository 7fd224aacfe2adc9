//! Every flag.

use brig_config::posture::Posture;

use super::{Flag, Offer};

const fn switch(name: &'static str, help: &'static str) -> Flag {
    Flag {
        name,
        short: None,
        unlisted: None,
        retired: &[],
        successor: None,
        value: None,
        offer: Offer::Nothing,
        before_ref: false,
        help,
    }
}

const fn valued(name: &'static str, placeholder: &'static str, help: &'static str) -> Flag {
    Flag { value: Some(placeholder), ..switch(name, help) }
}

const fn early(flag: Flag) -> Flag {
    Flag { before_ref: true, ..flag }
}

pub const GLOBAL: &[&Flag] = &[&VERBOSE, &QUIET, &JSON];
pub const RUN_LINE: &[&Flag] = &[
    &IMAGE,
    &HOME,
    &MEM,
    &CPUS,
    &DETACH,
    &SKILLS,
    &NETWORK,
    &OFFLINE,
    &PUBLISH,
    &HOST_PORT,
    &PROXY_SECRETS,
    &NO_PROXY_SECRETS,
    &GIT_SCOPE,
    &NO_GIT_SCOPE,
    &GIT_REMOTE,
    &BROWSER,
    &NO_BROWSER,
    &SIGN,
    &NO_SIGN,
    &CLIPBOARD,
    &NO_CLIPBOARD,
    &AUTO_PUBLISH,
    &NO_AUTO_PUBLISH,
    &REVIEW,
    &NO_REVIEW,
    &SNAPSHOT,
    &NO_SNAPSHOT,
    &HIDE,
    &MOUNT,
    &DOCKER,
    &NO_DOCKER,
    &SAME_PATH,
    &NO_SAME_PATH,
    &HOST_TOOLS,
    &NO_HOST_TOOLS,
    &HOST_CONFIG,
    &NO_HOST_CONFIG,
    &GUEST_DIR,
    &LIVE_DIR,
    &IDLE_STOP,
    &HISTORY,
    &PROTECT,
    &ENV,
    &SESSION_NAME,
    &LATE_QUIET,
];

/// Those that name a Brigfile's target in place of a ref.
pub const OF_TARGET: &[&Flag] = &[&TARGET, &SESSION_OF_TARGET, &BRIGFILE];

/// Those that say how one command is run.
pub const OF_COMMAND: [&Flag; 3] = [&BACKGROUND, &TIMEOUT, &REMOVE];

pub const VERBOSE: Flag = switch("--verbose", "print the execution envelope before a run");
pub const QUIET: Flag =
    Flag { short: Some("-q"), ..switch("--quiet", "hide warnings and progress, never errors") };
pub const JSON: Flag = switch("--json", "print JSON");

pub const IMAGE: Flag = Flag {
    retired: &["-t"],
    ..valued(
        "--image",
        "IMAGE",
        "the image to boot: a registry's, host (this machine's own /usr), local:<name>, oci:<dir>[:tag], oci-archive:<file> or docker-archive:<file>",
    )
};
pub const HOME: Flag = Flag {
    retired: &["-w", "--workspace"],
    offer: Offer::Directories,
    ..valued("--home", "PATH", "the host directory to mount as the guest home")
};
pub const MEM: Flag =
    Flag { unlisted: Some("--memory"), retired: &["-m"], ..valued("--mem", "MB", "guest memory") };
pub const CPUS: Flag = valued("--cpus", "N", "guest vCPUs");
pub const NO_PROJECT: Flag = switch("--no-project", "mount no project, not even the last one");
pub const DETACH: Flag = Flag {
    short: Some("-d"),
    ..switch("--detach", "start the sandbox, print its name and exit (run only)")
};
pub const SKILLS: Flag = switch("--skills", "copy your own skills and plugins into the guest home");
pub const NETWORK: Flag = Flag {
    offer: Offer::Words(Posture::WORDS),
    ..valued("--network", "MODE", "shared, isolated or offline; the sandbox keeps it")
};
pub const OFFLINE: Flag = switch("--offline", "the same as --network offline");
pub const PUBLISH: Flag = valued(
    "--publish",
    "PORT",
    "open a guest port on the host: 3000, 8080:80, 0.0.0.0:8080:80 or 5353:53/udp; repeatable",
);
pub const HOST_PORT: Flag = valued(
    "--host-port",
    "N",
    "open the host's loopback port N to the guest, as host.brig.internal:N; repeatable; the sandbox keeps the list, and `none` empties it",
);
pub const PROXY_SECRETS: Flag = switch(
    "--proxy-secrets",
    "give the guest placeholders, and put the credentials in its requests on the host; the sandbox keeps it",
);
pub const NO_PROXY_SECRETS: Flag =
    switch("--no-proxy-secrets", "give the guest the credentials again");
pub const GIT_SCOPE: Flag = early(switch(
    "--git-scope",
    "keep GH_TOKEN to this project's remotes, which you confirm, and to new branches; the sandbox keeps it",
));
pub const NO_GIT_SCOPE: Flag =
    early(switch("--no-git-scope", "let GH_TOKEN do all that it permits again"));
pub const GIT_REMOTE: Flag = early(valued(
    "--git-remote",
    "URL",
    "--git-scope for this repository, with no question; repeatable",
));
pub const BROWSER: Flag = early(switch(
    "--browser",
    "open the guest's links in your browser, when you agree to each; the sandbox keeps it",
));
pub const NO_BROWSER: Flag = early(switch("--no-browser", "open none of them"));
pub const PRINT_LINK: Flag =
    switch("--no-browser", "print the link or the device code, as on a server");
pub const SIGN: Flag = early(switch(
    "--sign",
    "sign the guest's commits on the host, with your SSH or GPG key; the sandbox keeps it",
));
pub const NO_SIGN: Flag =
    early(switch("--no-sign", "leave them unsigned, even where the repository demands signing"));
pub const CLIPBOARD: Flag = early(switch(
    "--clipboard",
    "give the agent an image that you paste with Ctrl-V, or drop on its terminal; the sandbox keeps it",
));
pub const NO_CLIPBOARD: Flag = early(switch("--no-clipboard", "give it none"));
pub const AUTO_PUBLISH: Flag = early(switch(
    "--auto-publish",
    "open each free port above 1023 on the host's loopback while the guest listens on it; the sandbox keeps it",
));
pub const NO_AUTO_PUBLISH: Flag =
    early(switch("--no-auto-publish", "close those, and open only what is published"));
pub const INSTALL: Flag =
    switch("--install", "save it, and add one Include for it to ~/.ssh/config, after asking");
pub const REVIEW: Flag = switch(
    "--review",
    "keep the guest's edits out of the project until `brig apply`; the sandbox keeps it",
);
pub const NO_REVIEW: Flag = switch("--no-review", "let the guest edit the project again");
pub const SNAPSHOT: Flag = early(switch(
    "--snapshot",
    "--review on a fixed view, which your later edits reach only by `brig sync`; the sandbox keeps it",
));
pub const NO_SNAPSHOT: Flag =
    early(switch("--no-snapshot", "let your edits show in the review again"));
pub const HIDE: Flag = valued(
    "--hide",
    "PATTERN",
    "hide the project's files that this .gitignore line or path covers; it adds to the sandbox's list, and `none` empties that",
);
pub const MOUNT: Flag = Flag {
    offer: Offer::Directories,
    ..valued(
        "--mount",
        "HOST[:GUEST][:ro]",
        "share another directory or a file, by default at /work/<basename>; repeatable; the sandbox keeps the list, and `none` empties it",
    )
};
pub const DOCKER: Flag =
    early(switch("--docker", "give the agent a Docker engine of its own; the sandbox keeps it"));
pub const NO_DOCKER: Flag =
    early(switch("--no-docker", "take that engine away, and keep its images"));
pub const SAME_PATH: Flag =
    early(switch("--same-path", "mount the project at its host path; the sandbox keeps it"));
pub const NO_SAME_PATH: Flag = early(switch("--no-same-path", "mount it at /work/<basename>"));
pub const HOST_TOOLS: Flag = early(switch(
    "--host-tools",
    "share the toolchains that your PATH leads to; the sandbox keeps it",
));
pub const NO_HOST_TOOLS: Flag = early(switch("--no-host-tools", "share none of them"));
pub const HOST_CONFIG: Flag = early(switch(
    "--host-config",
    "copy the agent's and git's settings at each run, less logins; the sandbox keeps it",
));
pub const NO_HOST_CONFIG: Flag = early(switch("--no-host-config", "take those copies back"));
pub const GUEST_DIR: Flag = early(Flag {
    offer: Offer::Directories,
    ..valued(
        "--guest-dir",
        "PATH",
        "keep this directory of the project on the guest's disk; repeatable; the sandbox keeps the list, and `none` empties it",
    )
});
pub const LIVE_DIR: Flag = early(Flag {
    offer: Offer::Directories,
    ..valued(
        "--live-dir",
        "PATTERN",
        "let the guest of a project session write your own node_modules, target or the like; `*` means all; it adds to the sandbox's list, and `none` empties it",
    )
});
pub const ENV: Flag = early(valued(
    "--env",
    "NAME[=VALUE]",
    "set a variable for this command, by default to your own value; repeatable",
));
pub const IDLE_STOP: Flag = early(valued(
    "--idle-stop",
    "TIME",
    "stop the sandbox when nothing has run in it for this long, or `off`; the sandbox keeps it",
));
pub const HISTORY: Flag = early(valued(
    "--history",
    "SIZE",
    "how much `undo` may keep in copies, such as 20G; `auto`, or `off` for no history; the sandbox keeps it",
));
pub const PROTECT: Flag = early(valued(
    "--protect",
    "PATTERN",
    "have changes to these files wait for `apply` too, or with ! not; it adds to the sandbox's list; `none` protects nothing, and `default` empties the list",
));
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
pub const SCHEMA: Flag = switch("--schema", "print the JSON Schema of a Brigfile, for editors");
pub const SESSION_NAME: Flag =
    Flag { short: Some("-n"), successor: Some("<agent>@<label>"), ..valued("--name", "NAME", "") };
pub const LATE_QUIET: Flag = Flag { successor: Some("-q before the verb"), ..QUIET };

pub const ALL: Flag = switch("--all", "every sandbox, after asking");
pub const ALL_PORTS: Flag = Flag { help: "every port", ..ALL };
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
