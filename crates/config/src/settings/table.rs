//! Every setting. Help lists the flags in this order, and an approval its lines, so the order is
//! part of an approval's digest.

use std::time::Duration;

use brig_egress::HOST_NAME;
use serde::{Deserialize, Serialize};

use super::declaration::{at_most, off, on, replace_if, settings, with_value};
use super::field::{AnySetting, Field};
use super::kinds::{self, is_none};
pub use super::kinds::{DEFAULT, NONE, is_project_directory};
use super::property::Capability::{Additions, IsolatedNetwork, PublishedPorts};
use super::property::InSandbox::{Adjusted, Is, Same, Unused};
use super::property::*;
use crate::duration::IdleStop;
use crate::flag::{Flag, Offer, early, switch, valued};
use crate::port::Port;
use crate::posture::{Internet, Posture};
use crate::size::HistoryLimit;

/// A set-up step that a small guest starved could still exit 0, and be cached for everyone.
const SETUP_MEMORY: u32 = 2048;
/// How soon a set-up step's sandbox stops when brig has been killed.
const SETUP_IDLE_STOP: IdleStop = IdleStop(Some(Duration::from_secs(2)));
/// How soon the sandbox of `brig login` stops when brig has been killed.
pub const LOGIN_IDLE_STOP: IdleStop = IdleStop(Some(Duration::from_secs(60)));

const ANY_FILE: &[Place] =
    &[Place::Config, Place::Profile, Place::RepositoryProfile, Place::Target];
const AS_OVERRIDE: &[Place] =
    &[Place::Config, Place::Profile, Place::RepositoryProfile, Place::Overrides];
const USERS_FILES: &[Place] = &[Place::Config, Place::Profile];

settings! {
    /// The image to boot.
    IMAGE(image, "image"): String = Setting {
        kind: kinds::IMAGE_NAME,
        flags: &[with_value(Flag { retired: &["-t"], ..valued("--image", "IMAGE",
            "the image to boot: a registry's, host (this machine's own /usr), local:<name>, oci:<dir>[:tag], \
             oci-archive:<file> or docker-archive:<file>") })],
        variable: Variable::Strict("IMAGE"), places: AS_OVERRIDE, default: Initial::OfProfile,
        remembered: Remembered::Always, restricts: Restricts::No, binds_targets: false, carried: Carried::Never,
        approval: Approval::ByPlan, row: None, needs: Needs::Nothing, change: Change::AtNextBoot,
        in_setup: Same, in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// The guest's memory, in MB or with a unit, as in 8G.
    MEM(mem, "mem"): u32 = Setting {
        kind: kinds::MEGABYTES,
        flags: &[with_value(Flag { unlisted: Some("--memory"), retired: &["-m"], ..valued("--mem", "MB", "guest memory") })],
        variable: Variable::Lenient("MEM"), places: AS_OVERRIDE, default: Initial::OfProfile,
        remembered: Remembered::FlagInProjectSession, restricts: at_most(), binds_targets: false, carried: Carried::Never,
        approval: Approval::Silent, row: None, needs: Needs::Nothing, change: Change::AtNextBoot,
        in_setup: Adjusted(|mem| SETUP_MEMORY.max(*mem)), in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// The guest's vCPUs.
    CPUS(cpus, "cpus"): u32 = Setting {
        kind: kinds::COUNT,
        flags: &[with_value(valued("--cpus", "N", "guest vCPUs"))],
        variable: Variable::Lenient("CPUS"), places: AS_OVERRIDE, default: Initial::OfProfile,
        remembered: Remembered::FlagInProjectSession, restricts: at_most(), binds_targets: false, carried: Carried::Never,
        approval: Approval::Silent, row: None, needs: Needs::Nothing, change: Change::AtNextBoot,
        in_setup: Same, in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// Ports of the host's loopback, which the guest reaches at host.brig.internal.
    HOST_PORTS(host_ports, "hostPorts"): Vec<u16> = Setting {
        kind: kinds::PORT_NUMBERS,
        flags: &[with_value(valued("--host-port", "N",
            "open the host's loopback port N to the guest, as host.brig.internal:N; repeatable; the sandbox keeps \
             the list, and `none` empties it"))],
        variable: Variable::None, places: &[Place::Config, Place::Target], default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(Vec::new()), binds_targets: false, carried: Carried::Never,
        approval: Approval::Says(Section::Network, Text::Of(|ports| {
            ports.iter().map(|port| format!("connect to port {port} of this machine")).collect()
        })),
        row: Some(("HOST PORTS", Text::Of(|ports| {
            ports.iter().map(|port| format!("127.0.0.1:{port} (as {HOST_NAME}:{port})")).collect()
        }))),
        needs: Needs::UnlessOff(Additions), change: Change::AtOnce,
        in_setup: Same, in_login: Unused, in_batch: Same, on_cluster: Unused,
    };

    /// Guest ports to open on the host: 3000, 8080:80, 0.0.0.0:8080:80 or 5353:53/udp.
    PUBLISH(publish, "publish"): Vec<Port> = Setting {
        kind: kinds::PORTS,
        flags: &[with_value(valued("--publish", "PORT",
            "open a guest port on the host: 3000, 8080:80, 0.0.0.0:8080:80 or 5353:53/udp; repeatable"))],
        variable: Variable::None, places: &[Place::Target], default: Initial::Off,
        remembered: Remembered::Always, restricts: Restricts::When(Vec::new()), binds_targets: false, carried: Carried::Never,
        approval: Approval::Says(Section::Network, Text::Of(|ports| {
            let open = ports.iter().filter(|port| !port.host.ip().is_loopback());
            open.map(|port| format!("be reached from other machines, at {}{}", port.host, port.protocol_suffix())).collect()
        })),
        row: None, needs: Needs::UnlessOff(PublishedPorts), change: Change::AtOnce,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Unused,
    };

    /// Open the guest's ports on the host's loopback.
    AUTO_PUBLISH(auto_publish, "autoPublish"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--auto-publish",
                "open each free port above 1023 on the host's loopback while the guest listens on it; the sandbox keeps it"))),
            off(early(switch("--no-auto-publish", "close those, and open only what is published"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: false, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Network, Text::Is("open any free port above 1023 on this machine's loopback")),
        row: Some(("AUTO-PUBLISH", Text::Is("the guest's ports above 1023, on this machine's loopback"))),
        needs: Needs::UnlessOff(Additions), change: Change::AtOnce,
        in_setup: Unused, in_login: Unused, in_batch: Unused, on_cluster: Unused,
    };

    /// How the sandbox is joined to the network: shared, isolated or offline.
    NETWORK(network, "network"): Posture = Setting {
        kind: kinds::POSTURE,
        flags: &[
            with_value(valued("--network", "MODE", "shared, isolated or offline; the sandbox keeps it")
                .offering(Offer::Words(Posture::WORDS))),
            SettingFlag { flag: switch("--offline", "the same as --network offline"), means: Some("offline") },
        ],
        variable: Variable::Strict("NETWORK"), places: ANY_FILE, default: Initial::Off,
        remembered: Remembered::Always,
        restricts: Restricts::By {
            is_strict: |posture| *posture == Posture::Offline,
            tighten: |posture, limit| replace_if(*posture < *limit, posture, limit),
        },
        binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Network, Text::Of(|posture| {
            Vec::from_iter((*posture == Posture::Shared).then(|| "reach your other sandboxes on the shared network".into()))
        })),
        row: None, needs: Needs::If(IsolatedNetwork, |posture| *posture == Posture::Isolated), change: Change::Restarts,
        in_setup: Adjusted(|posture| Posture::Isolated.max(*posture)), in_login: Is(Posture::Isolated),
        in_batch: Same, on_cluster: Same,
    };

    /// What becomes of a connection to a host that no rule names: ask, or open.
    INTERNET(internet, "internet"): Internet = Setting {
        kind: kinds::INTERNET,
        flags: &[with_value(early(valued("--internet", "MODE",
            "ask about each host but the agent's own and your package servers, or leave them all open; the sandbox keeps it"))
            .offering(Offer::Words(Internet::WORDS)))],
        variable: Variable::WhereSupported("INTERNET"), places: ANY_FILE, default: Initial::InProjectSession(Internet::Ask),
        remembered: Remembered::Flag, restricts: Restricts::When(Internet::Ask), binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::ByPlan,
        row: Some(("INTERNET", Text::Is("you are asked about each host that `brig network rules` does not list"))),
        needs: Needs::UnlessOff(Additions), change: Change::AtOnce,
        in_setup: Same, in_login: Is(Internet::Open), in_batch: Same, on_cluster: Same,
    };

    /// Let the agent use the account's connectors, such as to its mail and documents.
    CONNECTORS(connectors, "connectors"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--connectors", "let the agent use your account's connectors, such as to mail; the sandbox keeps it"))),
            off(early(switch("--no-connectors", "keep your login from them again"))),
        ],
        variable: Variable::None, places: USERS_FILES, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Programs, Text::Is("use your account's connectors")),
        row: Some(("CONNECTORS", Text::Is("the agent may use your account's connectors"))),
        needs: Needs::Nothing, change: Change::AtOnce,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Same,
    };

    /// Keep GH_TOKEN to this project's remotes, and to new branches.
    GIT_SCOPE(git_scope, "gitScope"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--git-scope",
                "keep GH_TOKEN to this project's remotes, which you confirm, and to new branches; the sandbox keeps it"))),
            on(early(valued("--git-remote", "URL", "--git-scope for this repository, with no question; repeatable"))),
            off(early(switch("--no-git-scope", "let GH_TOKEN do all that it permits again"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::InProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::When(true), binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::Silent, row: None, needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Same,
    };

    /// Give the guest placeholders for credentials.
    PROXY_SECRETS(proxy_secrets, "proxySecrets"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(switch("--proxy-secrets",
                "give the guest placeholders, and put the credentials in its requests on the host; the sandbox keeps it")),
            off(switch("--no-proxy-secrets", "give the guest the credentials again")),
        ],
        variable: Variable::Strict("PROXY_SECRETS"), places: ANY_FILE, default: Initial::InNewProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::When(true), binds_targets: true, carried: Carried::Never,
        approval: Approval::ByPlan, row: None, needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Same, in_batch: Same, on_cluster: Is(true),
    };

    /// Review on a fixed view of the project.
    SNAPSHOT(snapshot, "snapshot"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--snapshot",
                "--review on a fixed view, which your later edits reach only by `brig sync`; the sandbox keeps it"))),
            off(early(switch("--no-snapshot", "let your edits show in the review again"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(true), binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::Silent,
        row: Some(("SNAPSHOT", Text::Is("your edits stay out of the sandbox until `brig sync`"))),
        needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Unused, in_batch: Is(true), on_cluster: Same,
    };

    /// Keep the guest's edits out of the project until `brig apply`.
    REVIEW(review, "review"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(switch("--review", "keep the guest's edits out of the project until `brig apply`; the sandbox keeps it")),
            off(switch("--no-review", "let the guest edit the project again")),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(true), binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::Silent,
        row: Some(("REVIEW", Text::Is("edits stay out of the project until `brig apply`"))),
        needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Unused, in_batch: Is(true), on_cluster: Same,
    };

    /// How much `brig undo` may keep in copies: a size such as 20G, auto, or off.
    HISTORY(history, "history"): HistoryLimit = Setting {
        kind: kinds::parsed(),
        flags: &[with_value(early(valued("--history", "SIZE",
            "how much `undo` may keep in copies, such as 20G; `auto`, or `off` for no history; the sandbox keeps it")))],
        variable: Variable::WhereSupported("HISTORY"), places: USERS_FILES, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::No, binds_targets: false,
        carried: Carried::If(|limit| *limit != HistoryLimit::Off),
        approval: Approval::Silent,
        row: Some(("HISTORY", Text::Of(|limit| vec![match limit {
            HistoryLimit::Off => "off, so nothing can be undone".into(),
            _ => format!("`undo` keeps up to {limit} in copies"),
        }]))),
        needs: Needs::If(Additions, |limit| matches!(limit, HistoryLimit::Bytes(_))),
        change: Change::RestartsWith(|limit| *limit == HistoryLimit::Off),
        in_setup: Unused, in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// Stop the sandbox when nothing has run in it for this long: a time such as 30m, or off.
    IDLE_STOP(idle_stop, "idleStop"): IdleStop = Setting {
        kind: kinds::parsed(),
        flags: &[with_value(early(valued("--idle-stop", "TIME",
            "stop the sandbox when nothing has run in it for this long, or `off`; the sandbox keeps it")))],
        variable: Variable::WhereSupported("IDLE_STOP"), places: ANY_FILE,
        default: Initial::InProjectSession(IdleStop(Some(Duration::from_secs(30 * 60)))),
        remembered: Remembered::Flag,
        restricts: Restricts::By {
            is_strict: |_| false,
            tighten: |time, limit| replace_if(limit.0.is_some() && (time.0.is_none() || time.0 > limit.0), time, limit),
        },
        binds_targets: false, carried: Carried::Never, approval: Approval::Silent,
        row: Some(("IDLE", Text::Of(|time| vec![format!("it stops after {time} with nothing running")]))),
        needs: Needs::UnlessOff(Additions), change: Change::AtOnce,
        in_setup: Is(SETUP_IDLE_STOP), in_login: Is(LOGIN_IDLE_STOP), in_batch: Same, on_cluster: Same,
    };

    /// Give the agent a Docker engine of its own.
    DOCKER(docker, "docker"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--docker", "give the agent a Docker engine of its own; the sandbox keeps it"))),
            off(early(switch("--no-docker", "take that engine away, and keep its images"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: false, carried: Carried::IfStrict,
        approval: Approval::Silent,
        row: Some(("DOCKER", Text::Is("an engine in the sandbox, which starts on first use"))),
        needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Same, in_login: Unused, in_batch: Same, on_cluster: Same,
    };

    /// Mount the project at its host path.
    SAME_PATH(same_path, "samePath"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--same-path", "mount the project at its host path; the sandbox keeps it"))),
            off(early(switch("--no-same-path", "mount it at /work/<basename>"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::InProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::No, binds_targets: false, carried: Carried::If(|_| true),
        approval: Approval::Silent, row: None, needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Unused,
    };

    /// Share the toolchains on the user's PATH.
    HOST_TOOLS(host_tools, "hostTools"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--host-tools", "share the toolchains that your PATH leads to; the sandbox keeps it"))),
            off(early(switch("--no-host-tools", "share none of them"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::InProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: false, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Programs, Text::Is("read the toolchains that your PATH leads to")),
        row: None, needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Same, in_login: Same, in_batch: Same, on_cluster: Unused,
    };

    /// Copy the user's settings for the agent and git.
    HOST_CONFIG(host_config, "hostConfig"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--host-config", "copy the agent's and git's settings at each run, less logins; the sandbox keeps it"))),
            off(early(switch("--no-host-config", "take those copies back"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::InProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: false, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Programs, Text::Is("get copies of your settings for the agent and git, less logins")),
        row: None, needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Unused,
    };

    /// Copy the user's skills and plugins into the guest home.
    SKILLS(skills, "skills"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[on(switch("--skills", "copy your own skills and plugins into the guest home"))],
        variable: Variable::Strict("SKILLS"), places: &[Place::Config], default: Initial::Off,
        remembered: Remembered::Never, restricts: Restricts::When(false), binds_targets: false, carried: Carried::Never,
        approval: Approval::Says(Section::Programs, Text::Is("get copies of your skills and plugins")),
        row: None, needs: Needs::Nothing, change: Change::AtOnce,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Unused,
    };

    /// Sign the guest's commits on the host. By default, git's own settings decide.
    SIGN(sign, "sign"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--sign", "sign the guest's commits on the host, with your SSH or GPG key; the sandbox keeps it"))),
            off(early(switch("--no-sign", "leave them unsigned, even where the repository demands signing"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::InProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: false, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Programs, Text::Is("have its commits signed with your key")),
        row: None, needs: Needs::UnlessOff(Additions), change: Change::AtOnce,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Unused,
    };

    /// Open the guest's links on the host, after asking.
    BROWSER(browser, "browser"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--browser", "open the guest's links in your browser, when you agree to each; the sandbox keeps it"))),
            off(early(switch("--no-browser", "open none of them"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::InProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: false, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Programs, Text::Is("open links in your browser, when you agree to each")),
        row: Some(("BROWSER", Text::Is("links open on the host, when you agree to each"))),
        needs: Needs::UnlessOff(Additions), change: Change::AtOnce,
        in_setup: Unused, in_login: Same, in_batch: Unused, on_cluster: Unused,
    };

    /// Give the agent the images that the user pastes.
    CLIPBOARD(clipboard, "clipboard"): bool = Setting {
        kind: kinds::SWITCH,
        flags: &[
            on(early(switch("--clipboard",
                "give the agent an image that you paste with Ctrl-V, or drop on its terminal; the sandbox keeps it"))),
            off(early(switch("--no-clipboard", "give it none"))),
        ],
        variable: Variable::None, places: ANY_FILE, default: Initial::InProjectSession(true),
        remembered: Remembered::Flag, restricts: Restricts::When(false), binds_targets: false, carried: Carried::IfStrict,
        approval: Approval::Says(Section::Programs, Text::Is("get the images that you paste or drop")),
        row: Some(("CLIPBOARD", Text::Is("the agent gets the images that you paste or drop"))),
        needs: Needs::UnlessOff(Additions), change: Change::AtOnce,
        in_setup: Unused, in_login: Unused, in_batch: Unused, on_cluster: Unused,
    };

    /// Directories of the project to keep on the guest's disk.
    GUEST_DIRS(guest_dirs, "guestDirs"): Vec<String> = Setting {
        kind: kinds::DIRECTORIES,
        flags: &[with_value(early(valued("--guest-dir", "PATH",
            "keep this directory of the project on the guest's disk; repeatable; the sandbox keeps the list, and \
             `none` empties it")).offering(Offer::Directories))],
        variable: Variable::None, places: ANY_FILE, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::No, binds_targets: false,
        carried: Carried::If(|paths| !paths.is_empty()),
        approval: Approval::Silent, row: Some(("GUEST DIRS", Text::Of(Vec::clone))),
        needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Same, in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// Lines of a .gitignore, for the dependency directories in which the guest writes the user's own.
    LIVE_DIRS(live_dirs, "liveDirs"): Vec<String> = Setting {
        kind: kinds::PATTERNS,
        flags: &[with_value(early(valued("--live-dir", "PATTERN",
            "let the guest of a project session write your own node_modules, target or the like; `*` means all; \
             it adds to the sandbox's list, and `none` empties it")).offering(Offer::Directories))],
        variable: Variable::None, places: USERS_FILES, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(Vec::new()), binds_targets: true, carried: Carried::Never,
        approval: Approval::Silent, row: Some(("LIVE DIRS", Text::Of(Vec::clone))),
        needs: Needs::Nothing, change: Change::Restarts,
        in_setup: Unused, in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// Lines of a .gitignore, for the files that the guest does not see.
    HIDE(hide, "hide"): Vec<String> = Setting {
        kind: kinds::PATTERNS,
        flags: &[with_value(valued("--hide", "PATTERN",
            "hide the project's files that this .gitignore line or path covers; it adds to the sandbox's list, and \
             `none` empties that"))],
        variable: Variable::None, places: ANY_FILE, default: Initial::Off, remembered: Remembered::Flag,
        restricts: Restricts::By {
            is_strict: |lines| !lines.is_empty(),
            // The last line that matches counts, so no `!` takes these back.
            tighten: |lines, limit| { lines.extend_from_slice(limit); false },
        },
        binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::Silent, row: Some(("HIDE", Text::Of(Vec::clone))),
        needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// Lines of a .gitignore that add to the protected files or take from them, or none.
    PROTECT(protect, "protect"): Vec<String> = Setting {
        kind: kinds::PROTECTED,
        flags: &[with_value(early(valued("--protect", "PATTERN",
            "have changes to these files wait for `apply` too, or with ! not; it adds to the sandbox's list; `none` \
             protects nothing, and `default` empties the list")))],
        variable: Variable::None, places: USERS_FILES, default: Initial::Off, remembered: Remembered::Flag,
        restricts: Restricts::By {
            is_strict: |lines| !lines.is_empty(),
            tighten: |lines, limit| {
                let loosening = lines.extract_if(.., |line| is_none(line) || line.starts_with('!')).count();
                lines.extend_from_slice(limit);
                loosening > 0
            },
        },
        binds_targets: true, carried: Carried::IfStrict,
        approval: Approval::Silent, row: Some(("PROTECT", Text::Of(Vec::clone))),
        needs: Needs::If(Additions, |lines| !lines.is_empty() && !protects_nothing(lines)),
        change: Change::RestartsWith(|lines| protects_nothing(lines)),
        in_setup: Unused, in_login: Same, in_batch: Same, on_cluster: Same,
    };

    /// Further directories and files to share, as HOST[:GUEST][:ro]. In a target, a relative path starts from the project.
    MOUNTS(mounts, "mounts"): Vec<String> = Setting {
        kind: kinds::MOUNTS,
        flags: &[with_value(valued("--mount", "HOST[:GUEST][:ro]",
            "share another directory or a file, by default at /work/<basename>; repeatable; the sandbox keeps the \
             list, and `none` empties it").offering(Offer::Directories))],
        variable: Variable::None, places: ANY_FILE, default: Initial::Off,
        remembered: Remembered::Flag, restricts: Restricts::When(Vec::new()), binds_targets: false, carried: Carried::Never,
        approval: Approval::ByPlan, row: None, needs: Needs::UnlessOff(Additions), change: Change::Restarts,
        in_setup: Unused, in_login: Unused, in_batch: Same, on_cluster: Unused,
    };
}

/// Whether these lines of `protect` turn protection off.
pub fn protects_nothing(lines: &[String]) -> bool {
    lines.iter().any(|line| is_none(line))
}
