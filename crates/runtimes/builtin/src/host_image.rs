//! The `host` image: the host's `/usr`, and a root made up around it.
//!
//! Of the host's `/etc`, only the alternatives, `os-release` and the CA bundle come along.

use std::fs;
use std::path::Path;

use brig_base::{Context, Failure, Result};
use brig_plan::{Plan, host_agent};
use brig_protocol::{CA_BUNDLES, Entry};
use brig_share::ShareSpec;

use crate::skeleton::{DEFAULT_PATH, file, link};

pub const USR_SHARE: &str = "usr";

const DIRECTORIES: [&str; 14] = [
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/root",
    "/srv",
    "/usr",
    "/work",
    "/etc/profile.d",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/var/opt",
    "/var/spool",
];
const MERGED: [&str; 6] = ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

pub fn path_variable() -> String {
    format!("{}:{DEFAULT_PATH}", host_agent::BIN)
}

pub fn usr_share(context: &Context) -> ShareSpec {
    let private = ["/usr/etc", "/usr/local/etc", "/usr/home"].map(Path::new);
    let hidden = private.into_iter().chain(context.dirs.own()).chain([context.dirs.home.as_path()]);
    let hidden = hidden.map(Path::to_owned).collect();
    ShareSpec {
        name: USR_SHARE.into(),
        path: "/usr".into(),
        is_fixed: true,
        hidden,
        ..ShareSpec::default()
    }
}

pub fn skeleton(plan: &Plan) -> Result<Vec<Entry>> {
    if !Path::new("/lib").is_symlink() {
        return Err(Failure::general("the host image needs /bin and /lib to be links into /usr")
            .action("run `sudo apt-get install usrmerge`"));
    }
    let mut entries: Vec<_> = DIRECTORIES.map(|path| Entry::Directory { path: path.into() }).into();
    let alternatives =
        fs::read_dir("/etc/alternatives").into_iter().flatten().flatten().map(|e| e.path());
    entries.extend(
        MERGED
            .iter()
            .map(Into::into)
            .chain(alternatives)
            .filter_map(|path| Some(link(path.to_str()?, path.read_link().ok()?.to_str()?))),
    );
    let copied = CA_BUNDLES.iter().chain(&["/etc/os-release"]);
    entries.extend(copied.filter_map(|path| Some(file(path, fs::read(path).ok()?))));
    entries.extend(
        plan.agent_mounts
            .programs
            .iter()
            .map(|(name, program)| link(&format!("{}/{name}", host_agent::BIN), program)),
    );
    entries.extend(plan.agent_mounts.links.iter().map(|(path, target)| link(path, target)));

    let home = plan.home.guest.replace([':', '\n'], "_");
    let users = format!(
        "root:x:0:0:root:{home}:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
    );
    let profile = format!(
        "case :$PATH: in *:{bin}:*) ;; *) PATH={bin}:$PATH ;; esac\n\
         if [ -n \"${{PS1-}}\" ] && [ -n \"${{BASH-}}\" ]; then PS1='\\u@\\h:\\w\\$ '; fi\n\
         for script in /etc/profile.d/*.sh; do if [ -r \"$script\" ]; then . \"$script\"; fi; done\n\
         unset script\n",
        bin = host_agent::BIN
    );
    entries.extend([
        file("/etc/passwd", users),
        file("/etc/group", "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"),
        file("/etc/profile", profile),
        link("/etc/mtab", "../proc/self/mounts"),
        link("/var/run", "../run"),
        link("/var/lock", "../run/lock"),
    ]);
    Ok(entries)
}
