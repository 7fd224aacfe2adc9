//! The `host` image: the host's `/usr`, the public part of its `/etc` and `/var`, and a root made
//! up around them.

use std::fs;
use std::path::Path;

use brig_base::digest::Digest;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_host_files::Snapshot;
use brig_plan::Plan;
use brig_protocol::{CA_BUNDLES, Entry, HOST_FILES_SHARE, HOST_PROGRAMS, INIT, USR_SHARE};
use brig_share::{Graft, Selection, ShareSpec};

use crate::skeleton::{DEFAULT_PATH, file, link};

const DIRECTORIES: [&str; 11] = [
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/root",
    "/srv",
    "/usr",
    "/work",
    "/etc/profile.d",
    "/var/log",
    "/var/tmp",
];
/// The directories that are links into `/usr` on a host with a merged `/usr`.
const MERGED: [&str; 6] = ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// The value of `PATH` in the `host` image.
pub fn path_variable() -> String {
    format!("{}:{DEFAULT_PATH}", HOST_PROGRAMS)
}

/// The image's two read-only shares: the host's `/usr`, and the copy of its `/etc` and `/var`.
pub fn shares(context: &Context, plan: &Plan, snapshot: &Snapshot) -> [ShareSpec; 2] {
    let private = ["/usr/etc", "/usr/local/etc", "/usr/home"].map(Path::new);
    let hidden = private.into_iter().chain(context.dirs.own()).chain([context.dirs.home.as_path()]);
    let scripts = plan.scripts_with_tokens.iter().map(|(path, _)| path.as_path());
    let hidden = hidden.chain(scripts).map(Path::to_owned).collect();
    let grafts = snapshot
        .grafts
        .iter()
        .map(|host| Graft {
            path: host.iter().skip(1).collect(),
            host: host.clone(),
            selection: if host.ends_with("apt/lists") {
                Selection::PackageLists
            } else {
                Selection::Public
            },
        })
        .collect();
    let fixed =
        |name: &str| ShareSpec { name: name.into(), is_fixed: true, ..ShareSpec::default() };
    [
        ShareSpec { path: "/usr".into(), hidden, only_public: true, ..fixed(USR_SHARE) },
        ShareSpec { path: snapshot.root(), grafts, ..fixed(HOST_FILES_SHARE) },
    ]
}

/// The directories, links and files that the `host` image adds to the skeleton. If `has_own_cas` is set, they
/// include the CA bundles, since the skeleton is where the guest appends the extra CAs to them.
pub fn skeleton(plan: &Plan, snapshot: &Snapshot, has_own_cas: bool) -> Result<Vec<Entry>> {
    if !Path::new("/lib").is_symlink() {
        return Err(Failure::general("the host image needs /bin and /lib to be links into /usr")
            .action("run `sudo apt-get install usrmerge`"));
    }
    let taken = |path: &str| fs::read(snapshot.root().join(&path[1..]));
    let mut entries: Vec<_> = DIRECTORIES.map(|path| Entry::Directory { path: path.into() }).into();
    entries.extend(
        MERGED.iter().filter_map(|path| Some(link(path, fs::read_link(path).ok()?.to_str()?))),
    );
    let bundles = CA_BUNDLES.iter().filter(|_| has_own_cas);
    entries.extend(bundles.filter_map(|path| Some(file(path, taken(path).ok()?))));

    let home = format!(":{}:", plan.home.guest.replace([':', '\n'], "_"));
    let users = taken("/etc/passwd").or_cannot("read the copy of the host's accounts")?;
    let profile = format!(
        "case :$PATH: in *:{bin}:*) ;; *) PATH={bin}:$PATH ;; esac\n\
         if [ -n \"${{PS1-}}\" ] && [ -n \"${{BASH-}}\" ]; then PS1='\\u@\\h:\\w\\$ '; fi\n\
         for script in /etc/profile.d/*.sh; do if [ -r \"$script\" ]; then . \"$script\"; fi; done\n\
         unset script\n",
        bin = HOST_PROGRAMS
    );
    entries.extend([
        file("/etc/passwd", String::from_utf8_lossy(&users).replacen(":/root:", &home, 1)),
        file("/etc/profile", profile),
        file("/etc/machine-id", format!("{}\n", &Digest::of(&plan.sandbox).hex()[..32])),
        link("/etc/mtab", "../proc/self/mounts"),
        link("/var/run", "../run"),
        link("/var/lock", "../run/lock"),
        link(&format!("{}/modprobe", HOST_PROGRAMS), INIT),
    ]);
    Ok(entries)
}

/// The warning that the host's packages have changed under a running sandbox.
pub fn changed_while_running(plan: &Plan) -> Notice {
    Notice::new(format!("this machine's packages have changed since {} started", plan.sandbox))
        .note("its programs may fail until it starts again")
        .action(format!("run `brig stop {}`", plan.record.reference()))
}

/// The warning that the host's packages have changed since the sandbox's last boot.
pub fn changed_while_stopped(plan: &Plan) -> Notice {
    Notice::new(format!("this machine's packages have changed since {} last ran", plan.sandbox))
        .note("what was installed in the sandbox stays as it was, and may no longer fit them")
}
