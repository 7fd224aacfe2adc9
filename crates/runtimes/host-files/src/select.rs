//! The rules for which of the host's files the guest gets. `docs/images.md` states them for users.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use brig_base::{files, tokens};
use brig_protocol::CA_BUNDLES;

use crate::accounts::Accounts;
use crate::packages::{DPKG, Packages, within};
use crate::{defaults, filters};

const MAX_FILE: usize = 64 << 20;
const MAX_DEPTH: usize = 24;
/// The paths that tools generate from the packages alone. The guest gets them, with everything below them.
pub const GENERATED: [&str; 24] = [
    "/etc/apt/keyrings",
    "/etc/apt/trusted.gpg",
    "/etc/apt/trusted.gpg.d",
    "/etc/ca-certificates.conf",
    "/etc/ca-certificates/extracted",
    "/etc/default/locale",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf.d",
    "/etc/locale.conf",
    "/etc/locale.gen",
    "/etc/papersize",
    "/etc/pki/ca-trust/extracted",
    "/etc/sgml",
    "/etc/shells",
    "/etc/ssl/certs/java/cacerts",
    "/etc/texmf/web2c",
    "/etc/xml",
    "/var/lib/apt/extended_states",
    "/var/lib/dpkg/alternatives",
    "/var/lib/dpkg/arch",
    "/var/lib/dpkg/diversions",
    "/var/lib/dpkg/statoverride",
    "/var/lib/dpkg/triggers",
    DPKG,
];
/// Generated paths like [`GENERATED`], but too large to copy, so they are served from where they are.
pub const GRAFTED: [&str; 10] = [
    "/var/cache/fontconfig",
    "/var/cache/man",
    "/var/lib/apt/lists",
    "/var/lib/aspell",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg/info",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/sgml-base",
    "/var/lib/texmf",
];
/// apt's sources, mirror lists and preferences, which the guest gets once they are filtered.
pub const APT_SOURCES: [&str; 5] = [
    "/etc/apt/mirrors",
    "/etc/apt/preferences",
    "/etc/apt/preferences.d",
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d",
];
/// The directories in which tools generate links whose names differ from their targets'.
pub const LINK_DIRECTORIES: [&str; 4] =
    ["/etc/alternatives", "/etc/crypto-policies/back-ends", "/etc/fonts/conf.d", "/etc/ssl/certs"];
/// The host's login scripts. They are left out, since every command starts in a login shell and would wait for them.
const LOGIN_SCRIPTS: [&str; 2] = ["/etc/profile", "/etc/profile.d"];
/// The directories that the guest has in any case, so that a link may lead into them.
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/proc", "/dev"];

/// What the guest gets at one path.
pub enum Item {
    Directory { mode: u32, uid: u32, gid: u32 },
    File { mode: u32, bytes: Vec<u8> },
    Link(PathBuf),
}

/// What the guest gets of the host's `/etc` and `/var`, and what is left out.
#[derive(Default)]
pub struct Selection {
    /// The selected paths, each with the reason: `shipped`, `generated`, `filtered` or `replaced`.
    pub items: BTreeMap<PathBuf, (Item, &'static str)>,
    /// The files that a package shipped and that stay out, having been edited or holding a key.
    pub left_out: Vec<PathBuf>,
    /// The files of apt's sources that stay out because one of their URLs holds a token.
    pub with_tokens: Vec<PathBuf>,
    /// The directories of [`GRAFTED`] that the host has, and that every user may read.
    pub grafts: Vec<PathBuf>,
}

struct Selector<'a> {
    root: &'a Path,
    packages: &'a Packages,
    accounts: Accounts,
    links: Vec<(PathBuf, PathBuf)>,
    selection: Selection,
}

/// Selects the guest's files from the system at `root`. `own` is the uid of the person who runs brig.
pub fn select(root: &Path, packages: &Packages, own: u32) -> Selection {
    let text = |path: &str| {
        String::from_utf8_lossy(&read(root, path.as_ref()).unwrap_or_default()).into_owned()
    };
    let accounts = Accounts::of(&text("/etc/passwd"), &text("/etc/group"), own);
    let mut selector =
        Selector { root, packages, accounts, links: Vec::new(), selection: Selection::default() };
    let in_var = GENERATED.into_iter().filter(|path| path.starts_with("/var"));
    ["/etc"].into_iter().chain(in_var).for_each(|path| selector.visit(path.as_ref()));
    selector.add_directories();
    selector.add_own();
    selector.add_links();
    selector.selection
}

fn read(root: &Path, path: &Path) -> Option<Vec<u8>> {
    files::read_limited(File::open(within(root, path)).ok()?, MAX_FILE).ok()
}

fn is_in(path: &Path, tops: &[&str]) -> bool {
    tops.iter().any(|top| path.starts_with(top))
}

/// Whether every user may read the file. This goes by its mode and not by trying to open it, so that root gets
/// no more than anyone else.
fn is_public(status: &Metadata) -> bool {
    let needed = if status.is_dir() { 0o5 } else { 0o4 };
    status.mode() & needed == needed
}

impl Selector<'_> {
    fn status(&self, path: &Path) -> Option<Metadata> {
        within(self.root, path).symlink_metadata().ok()
    }

    fn add(&mut self, path: impl Into<PathBuf>, item: Item, why: &'static str) {
        self.selection.items.insert(path.into(), (item, why));
    }

    fn visit(&mut self, path: &Path) {
        let Some(status) = self.status(path).filter(is_public) else { return };
        if is_in(path, &LOGIN_SCRIPTS) || path.components().count() > MAX_DEPTH {
            return;
        }
        if status.is_dir() {
            for entry in fs::read_dir(within(self.root, path)).into_iter().flatten().flatten() {
                self.visit(&path.join(entry.file_name()));
            }
        } else if let Ok(target) = within(self.root, path).read_link() {
            self.links.push((path.into(), target));
        } else if let Some(bytes) = status.is_file().then(|| read(self.root, path)).flatten() {
            match self.judge(path, bytes).filter(|(bytes, _)| !tokens::holds_a_key(bytes)) {
                Some((bytes, _))
                    if is_in(path, &APT_SOURCES)
                        && filters::apt_has_token(&String::from_utf8_lossy(&bytes)) =>
                {
                    self.selection.left_out.push(path.into());
                    self.selection.with_tokens.push(path.into());
                }
                Some((bytes, why)) => {
                    self.add(path, Item::File { mode: status.mode() & 0o755, bytes }, why)
                }
                None if self.packages.paths.contains_key(path) => {
                    self.selection.left_out.push(path.into())
                }
                None => {}
            }
        }
    }

    /// Returns the content that the guest gets of a regular file, and the reason, or `None` if the file stays out.
    fn judge(&self, path: &Path, bytes: Vec<u8>) -> Option<(Vec<u8>, &'static str)> {
        let text = || String::from_utf8_lossy(&bytes);
        let filtered = |text: String| Some((text.into_bytes(), "filtered"));
        if is_in(path, &APT_SOURCES) {
            // apt reads no backup or disabled file, so the guest need not learn the host names in one.
            let is_read = path.extension().is_none_or(|end| {
                ["list", "sources", "pref", "txt"].iter().any(|known| end == *known)
            });
            filtered(filters::apt(&text())).filter(|_| is_read)
        } else if path == Path::new("/var/lib/dpkg/statoverride") {
            // Lines for accounts that the guest lacks are dropped, since dpkg stops at an owner that it does not know.
            let is_known = |line: &&str| {
                let mut words = line.split(' ');
                words.next().is_some_and(|user| self.accounts.has_user(user))
                    && words.next().is_some_and(|group| self.accounts.has_group(group))
            };
            filtered(text().split_inclusive('\n').filter(is_known).collect())
        } else if path.starts_with("/etc") && self.packages.shipped(path, &bytes) {
            Some((bytes, "shipped"))
        } else if path.starts_with("/var/lib/dpkg/alternatives") && text().contains("\n/home/") {
            None
        } else if is_in(path, &GENERATED) {
            Some((bytes, "generated"))
        } else if path.ends_with("security/java.security") && self.packages.paths.contains_key(path)
        {
            filtered(filters::java_security(&text()))
        } else {
            None
        }
    }

    /// Adds the packages' directories, with their modes and owners but without their contents.
    fn add_directories(&mut self) {
        for path in self.packages.paths.keys().map(PathBuf::as_path).chain(GRAFTED.map(Path::new)) {
            let Some(status) = self.status(path).filter(Metadata::is_dir) else { continue };
            let known = |ids: &[(String, u32)], id: u32| {
                if ids.iter().any(|known| known.1 == id) { id } else { 0 }
            };
            let uid = known(&self.accounts.users, status.uid());
            let gid = known(&self.accounts.groups, status.gid());
            let is_grafted =
                GRAFTED.iter().any(|graft| path == Path::new(graft)) && is_public(&status);
            if is_grafted && !self.selection.grafts.iter().any(|graft| graft == path) {
                self.selection.grafts.push(path.into());
            }
            let why = if is_grafted { "generated" } else { "shipped" };
            self.add(path, Item::Directory { mode: status.mode() & 0o7777, uid, gid }, why);
        }
    }

    fn add_own(&mut self) {
        let file = |mode: u32, text: &str| Item::File { mode, bytes: text.into() };
        for (path, mode, text) in defaults::FILES {
            if self.status(path.as_ref()).is_some()
                && !self.selection.items.contains_key(Path::new(path))
            {
                self.add(path, file(mode, text), "replaced");
            }
        }
        self.add("/etc/nsswitch.conf", file(0o644, defaults::NSSWITCH), "replaced");
        self.add("/etc/shadow", file(0o640, &self.accounts.shadow), "replaced");
        self.add("/etc/passwd", file(0o644, &self.accounts.passwd), "filtered");
        self.add("/etc/group", file(0o644, &self.accounts.group), "filtered");
        // These are read through their links, which may lead anywhere.
        for path in CA_BUNDLES.into_iter().chain(["/etc/os-release"]) {
            let is_open = within(self.root, path).metadata().is_ok_and(|status| is_public(&status));
            if let Some(bytes) = read(self.root, path.as_ref())
                .filter(|bytes| is_open && !tokens::holds_a_key(bytes))
            {
                self.add(path, Item::File { mode: 0o644, bytes }, "generated");
            }
        }
    }

    /// Adds the links whose name and target are both known not to be private. One link may lead to another, so
    /// this repeats until it adds no more.
    fn add_links(&mut self) {
        let mut links = std::mem::take(&mut self.links);
        links.retain(|(path, target)| {
            !self.selection.items.contains_key(path)
                && (self.packages.paths.contains_key(path)
                    || is_in(path, &LINK_DIRECTORIES)
                    || is_in(path, &GENERATED)
                    || is_named_after(path, target))
        });
        loop {
            let is_known = |(path, target): &mut (PathBuf, PathBuf)| {
                let target = normalized(&path.with_file_name(target));
                is_in(&target, &SYSTEM)
                    || is_in(&target, &GRAFTED)
                    || self.selection.items.contains_key(&target)
                    || path.starts_with("/etc/alternatives") && !is_in(&target, &["/home", "/root"])
            };
            let ready: Vec<_> = links.extract_if(.., is_known).collect();
            if ready.is_empty() {
                return;
            }
            for (path, target) in ready {
                let why =
                    if self.packages.paths.contains_key(&path) { "shipped" } else { "generated" };
                self.add(path, Item::Link(target), why);
            }
        }
    }
}

/// Whether a link has its target's name, with at most a prefix that orders it. Tools make such links, as in
/// `20-json.ini` or `S01cron`, to turn something on.
fn is_named_after(link: &Path, target: &Path) -> bool {
    let [link, target] =
        [link, target].map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    link.strip_suffix(&*target)
        .is_some_and(|order| order.chars().all(|c| c.is_ascii_digit() || "SK-_".contains(c)))
}

fn normalized(path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            _ => whole.push(part),
        }
    }
    whole
}
