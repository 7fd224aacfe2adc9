//! `modprobe`, for the kernel and for users, since an image need not have kmod.

use std::collections::HashSet;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use brig_protocol::{INIT, MODULE_INDEX};
use rustix::io::Errno;

use crate::errors::ResultExt;

const FOR_KERNEL: &str = "/run/brig/modprobe";
/// The flag of `finit_module` that has the kernel decompress the file.
const COMPRESSED_FILE: i32 = 4;
const KNOWN_OPTIONS: &str = "-abqsv";

/// Has the kernel run this program when it needs a module.
pub fn register() -> io::Result<()> {
    fs::create_dir_all("/run/brig")?;
    symlink(INIT, FOR_KERNEL)?;
    fs::write("/proc/sys/kernel/modprobe", FOR_KERNEL)
}

/// Loads the named modules and their dependencies, or leaves that to the image's kmod if that can do it.
pub fn main(arguments: Vec<OsString>) -> io::Result<()> {
    let top = Path::new("/lib/modules").join(&*rustix::system::uname().release().to_string_lossy());
    let is_kmod = |path: &&str| fs::canonicalize(path).is_ok_and(|real| real.ends_with("kmod"));
    let kmod = ["/sbin/modprobe", "/usr/sbin/modprobe"].into_iter().find(is_kmod);
    // kmod reads only the index that its own depmod makes.
    if let Some(kmod) = kmod.filter(|_| top.join("modules.dep.bin").exists()) {
        return Err(Command::new(kmod).args(arguments).exec());
    }
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let (options, words): (Vec<_>, Vec<_>) =
        words.into_iter().partition(|word| word.starts_with('-'));
    if words.is_empty() || !options.concat().chars().all(|letter| KNOWN_OPTIONS.contains(letter)) {
        return Err(io::Error::other(
            "usage: modprobe [-a] NAME [PARAMETER...]; for more, install kmod",
        ));
    }
    let (names, parameters) =
        words.split_at(if options.concat().contains('a') { words.len() } else { 1 });
    let parts = ["modules.builtin", "modules.dep", "modules.alias", "modules.softdep"]
        .map(|name| top.join(name));
    let text: String =
        parts.into_iter().chain([MODULE_INDEX.into()]).flat_map(fs::read_to_string).collect();
    let index = Index::parse(&text);
    for name in names {
        let found = index.named(name);
        if found.is_empty() && !index.built_in.contains(&module_name(name)) {
            return Err(io::Error::other(format!("the kernel has no module {name}")));
        }
        for module in found {
            let mut order = Vec::new();
            index.add_in_order(module, &mut HashSet::new(), &mut order);
            // Errors from the dependencies are ignored. A soft dependency may fail, and if a hard one does,
            // loading the module itself fails too.
            order
                .iter()
                .filter(|other| **other != module.path)
                .for_each(|other| drop(load(top.join(other), "")));
            load(top.join(module.path), &parameters.join(" "))
                .or_cannot(format_args!("load {name}"))?;
        }
    }
    Ok(())
}

fn load(path: PathBuf, parameters: &str) -> io::Result<()> {
    let flags = if path.extension().is_some_and(|end| end == "ko") { 0 } else { COMPRESSED_FILE };
    if Path::new("/sys/module")
        .join(module_name(&path.to_string_lossy()))
        .join("initstate")
        .exists()
    {
        return Ok(());
    }
    match rustix::system::finit_module(File::open(path)?, &CString::new(parameters)?, flags) {
        Err(Errno::EXIST) => Ok(()),
        result => Ok(result?),
    }
}

fn module_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or_default();
    file.split(".ko").next().unwrap_or_default().replace('-', "_")
}

struct Module<'a> {
    name: String,
    path: &'a str,
    needs: &'a str,
}

/// The lines of `modules.builtin`, `modules.dep`, `modules.alias` and `modules.softdep`.
#[derive(Default)]
struct Index<'a> {
    built_in: Vec<String>,
    modules: Vec<Module<'a>>,
    aliases: Vec<(&'a str, &'a str)>,
    /// The soft dependencies: each module's name, with the names of those to load before it.
    soft_dependencies: Vec<(&'a str, &'a str)>,
}

impl<'a> Index<'a> {
    fn parse(text: &'a str) -> Index<'a> {
        let mut index = Index::default();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if let Some(rest) = line.strip_prefix("alias ") {
                index.aliases.extend(rest.rsplit_once(' '));
            } else if let Some(rest) = line.strip_prefix("softdep ") {
                index
                    .soft_dependencies
                    .extend(rest.split("post:").next().and_then(|rest| rest.split_once(" pre:")));
            } else if let Some((path, needs)) = line.split_once(':') {
                index.modules.push(Module { name: module_name(path), path, needs });
            } else {
                index.built_in.push(module_name(line));
            }
        }
        index
    }

    /// Returns the module called `name` or, if there is none, the modules that have it as an alias.
    fn named(&self, name: &str) -> Vec<&Module<'a>> {
        let find = |name: &str| {
            let name = module_name(name);
            self.modules.iter().find(|module| module.name == name)
        };
        let aliased = || {
            self.aliases
                .iter()
                .filter(|(pattern, _)| matches(pattern, name))
                .filter_map(|(_, name)| find(name))
                .collect()
        };
        find(name).map_or_else(aliased, |module| vec![module])
    }

    fn add_in_order(
        &self,
        module: &Module<'a>,
        seen: &mut HashSet<&'a str>,
        order: &mut Vec<&'a str>,
    ) {
        if seen.insert(module.path) {
            let soft_dependencies =
                self.soft_dependencies.iter().filter(|(name, _)| module_name(name) == module.name);
            let before = soft_dependencies
                .map(|(_, names)| *names)
                .chain([module.needs])
                .flat_map(str::split_whitespace);
            before
                .flat_map(|name| self.named(name))
                .for_each(|other| self.add_in_order(other, seen, order));
            order.push(module.path);
        }
    }
}

#[allow(unsafe_code)]
fn matches(pattern: &str, name: &str) -> bool {
    let (Ok(pattern), Ok(name)) = (CString::new(pattern), CString::new(name)) else { return false };
    // SAFETY: both are C strings that outlive the call.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), 0) == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_found_by_alias_and_follows_what_it_needs() {
        let index = Index::parse(
            "# header\nkernel/unix.ko\nkernel/nf-a.ko.xz: kernel/lib.ko\nkernel/lib.ko: nf_a\nkernel/crc.ko:\n\
             alias net-pf-* nf_a\nalias crc32c crc\nsoftdep lib pre: crc32c post: other\n",
        );
        let mut order = Vec::new();
        index.add_in_order(index.named("net-pf-16")[0], &mut HashSet::new(), &mut order);
        assert_eq!(order, ["kernel/crc.ko", "kernel/lib.ko", "kernel/nf-a.ko.xz"]);
        assert_eq!([index.named("nf-a").len(), index.named("other").len()], [1, 0]);
        assert_eq!(index.built_in, ["unix"]);
    }
}
