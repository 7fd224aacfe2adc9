//! Finds an agent on the host's PATH for a guest that has none, and the least that must be shared for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use brig_base::files::read_text;
use brig_base::paths::{follow, real_prefix, utf8};
use brig_base::{Context, Failure, Result, ResultExt};
use brig_config::document::Document;
use brig_config::mount::MountMode;
use brig_config::profile::{Kind, Profile};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::host_tools::HostTools;
use crate::mount::Mount;

const SHARED: &str = "/opt/brig/agent";
/// Interpreters that are one file, and are often installed outside `/usr`.
const INTERPRETERS: [&str; 3] = ["node", "bun", "deno"];
const MAX_PACKAGES: usize = 256;
const MANIFEST: &str = "package.json";

/// What the guest needs in order to run an agent that is installed on the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostAgent {
    /// The guest path of each program, by its name.
    pub programs: BTreeMap<String, String>,
    /// The host's files and directories to share, read-only.
    pub shares: Vec<Mount>,
    /// Links between the shared packages, as pnpm lays them out: guest paths, and where they lead.
    pub links: BTreeMap<String, String>,
}

struct Finder<'a> {
    context: &'a Context,
    /// The host directories that this guest sees already.
    writable: &'a [&'a Path],
    /// Whether the guest has a real path at that same path.
    is_present: &'a dyn Fn(&Path) -> bool,
    found: HostAgent,
    /// The `node_modules` directories that packages are shared from.
    modules: Vec<PathBuf>,
}

/// Finds the program `binary` on the host's PATH, and what must be shared to run it. The result is empty if it is not
/// there, since it may have been installed inside the sandbox.
///
/// `is_present` says whether the guest has a host path already, and `writable` lists what the guest can write.
pub fn find(
    context: &Context,
    binary: &str,
    is_present: &dyn Fn(&Path) -> bool,
    writable: &[&Path],
) -> Result<HostAgent> {
    let mut finder =
        Finder { context, writable, is_present, found: HostAgent::default(), modules: Vec::new() };
    let wanted = finder.add_program(binary)?.as_deref().and_then(interpreter);
    // A guest may have written the `#!` line, so only a known interpreter is shared for it.
    if let Some(interpreter) = wanted.filter(|name| INTERPRETERS.contains(&name.as_str())) {
        finder.add_program(&interpreter)?;
    }
    finder.found.shares.sort_by(|one, other| one.host.cmp(&other.host));
    Ok(finder.found)
}

impl Finder<'_> {
    fn add_program(&mut self, name: &str) -> Result<Option<PathBuf>> {
        let Some(on_path) = self.context.on_path(name).next().filter(|_| !name.contains('/'))
        else {
            return Ok(None);
        };
        let program = self.resolve(&on_path, None)?;
        let program = match shim_target(&program) {
            Some(target) => self.resolve(&target, Some(&program))?,
            None => program,
        };
        let guest = if (self.is_present)(&program) {
            utf8(&program)?.to_owned()
        } else if let Some((modules, package)) =
            package_of(&program).filter(|_| first_line(&program).is_some())
        {
            self.add_packages(modules, package)?;
            self.guest_path(modules, utf8(program.strip_prefix(modules).unwrap_or(&program))?)
        } else if let Some((top, parts)) = self.installation(&program, name) {
            for part in parts {
                let inside = utf8(part.strip_prefix(top).unwrap_or(&part))?;
                self.share(&self.resolve(&part, None)?, format!("{SHARED}/{name}/{inside}"))?;
            }
            format!("{SHARED}/{name}/{}", utf8(program.strip_prefix(top).unwrap_or(&program))?)
        } else if first_line(&program).is_some() && has_own_directory(&program, name) {
            // The program is a launcher script beside its runtime and bundle, as Cursor installs it.
            let directory = program.parent().unwrap_or(&program);
            let file = program.file_name().unwrap_or_default();
            self.share(directory, format!("{SHARED}/{name}"))?;
            format!("{SHARED}/{name}/{}", file.display())
        } else {
            self.share(&program, format!("{SHARED}/{name}"))?;
            format!("{SHARED}/{name}")
        };
        self.found.programs.insert(name.to_owned(), guest);
        Ok(Some(program))
    }

    /// The top of an installation whose program needs files beside it, and those files. Nothing
    /// else of that directory is shared, since it may be a prefix such as `~/.local`.
    fn installation<'p>(&self, program: &'p Path, name: &str) -> Option<(&'p Path, Vec<PathBuf>)> {
        let directory = program.parent()?;
        let top = if directory.ends_with("bin") { directory.parent()? } else { directory };
        let has = |marker: &str| {
            top.join(marker).exists() && !self.context.guest_writes(&top.join(marker))
        };
        if has(&format!("{name}-package.json")) || has(&format!("{name}-resources")) {
            // This is the layout that Codex's own installer makes.
            let prefix = format!("{name}-");
            let directories = BTreeSet::from([top, directory]);
            let entries = directories.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
            let own =
                entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
            Some((top, own.map(|entry| entry.path()).chain([program.to_owned()]).collect()))
        } else {
            // conda's programs find their libraries through `../lib`.
            (has("conda-meta") && has("lib"))
                .then(|| (top, vec![program.to_owned(), top.join("lib")]))
        }
    }

    /// Shares a package and those that it depends on. npm puts these beside it; pnpm puts links
    /// there, each to a `node_modules` of its own.
    fn add_packages(&mut self, modules: &Path, first: String) -> Result<()> {
        let mut pending = vec![(modules.to_owned(), first)];
        let mut seen = BTreeSet::new();
        while let Some((modules, name)) = pending.pop() {
            let entry = modules.join(&name);
            if !entry.is_dir() || !seen.insert(entry.clone()) {
                continue;
            }
            if self.found.shares.len() >= MAX_PACKAGES {
                let text = format!(
                    "the agent needs over {MAX_PACKAGES} packages of {}",
                    modules.display()
                );
                return Err(Failure::general(text).action("install it with `npm install -g`"));
            }
            let directory = self.resolve(&entry, None)?;
            let guest = self.guest_path(&modules, &name);
            let manifest = directory.join(MANIFEST);
            match package_of(&manifest)
                .filter(|(home, name)| directory != entry && home.join(name) == directory)
            {
                Some((home, name)) => {
                    let target = self.guest_path(home, &name);
                    self.found.links.insert(guest, target);
                    pending.push((home.to_owned(), name));
                }
                None => {
                    pending.extend(
                        dependencies(&manifest).into_iter().map(|name| (modules.clone(), name)),
                    );
                    self.share(&directory, guest)?;
                }
            }
        }
        Ok(())
    }

    fn guest_path(&mut self, modules: &Path, inside: &str) -> String {
        let index = self.modules.iter().position(|known| known == modules).unwrap_or_else(|| {
            self.modules.push(modules.to_owned());
            self.modules.len() - 1
        });
        match index {
            0 => format!("{SHARED}/node_modules/{inside}"),
            _ => format!("{SHARED}/packages/{index}/node_modules/{inside}"),
        }
    }

    fn share(&mut self, host: &Path, guest: String) -> Result<()> {
        let dirs = &self.context.dirs;
        if real_prefix(&dirs.home).starts_with(host)
            || dirs.own().iter().any(|own| host.starts_with(real_prefix(own)))
        {
            return Err(refusal(host, "it holds your home or brig's own files"));
        }
        utf8(host)?;
        self.found.shares.push(Mount { host: host.to_owned(), guest, mode: MountMode::ReadOnly });
        Ok(())
    }

    /// Resolves a path's links. A link that any guest could have written may lead only within its `node_modules`, or to
    /// what this guest sees already. The `shim` that named the path counts as a link.
    fn resolve(&self, path: &Path, shim: Option<&Path>) -> Result<PathBuf> {
        let mut planted =
            Vec::from_iter(shim.filter(|shim| self.context.guest_writes(shim)).map(Path::to_owned));
        let real = follow(path, &mut |link, _| {
            planted.extend(self.context.guest_writes(link).then(|| link.to_owned()));
        });
        let real = real.or_cannot(format_args!("resolve {}", path.display()))?;
        let is_seen =
            real.starts_with("/usr") || self.writable.iter().any(|top| real.starts_with(top));
        let stays_in_its_packages = |link: &PathBuf| {
            let modules = link.ancestors().filter(|top| top.ends_with("node_modules")).last();
            modules.is_some_and(|modules| real.starts_with(modules))
        };
        if !is_seen && !planted.iter().all(stays_in_its_packages) {
            return Err(refusal(
                &real,
                &format!(
                    "{} leads there by a link that a sandbox can write",
                    shim.unwrap_or(path).display()
                ),
            ));
        }
        Ok(real)
    }
}

fn refusal(path: &Path, why: &str) -> Failure {
    Failure::general(format!("will not share {} as the agent: {why}", path.display()))
        .action("install the agent elsewhere, or put its real directory first on PATH")
}

/// Whether the program sits in `<name>/versions/<version>/`, which holds nothing of the user's.
fn has_own_directory(program: &Path, name: &str) -> bool {
    program
        .ancestors()
        .nth(2)
        .is_some_and(|versions| versions.ends_with(Path::new(name).join("versions")))
}

/// The nearest `node_modules` above a file, and the package that the file is in.
fn package_of(file: &Path) -> Option<(&Path, String)> {
    let modules = file.ancestors().find(|directory| directory.ends_with("node_modules"))?;
    let inside = file.parent()?.strip_prefix(modules).ok()?.to_str()?;
    let depth = if inside.starts_with('@') { 2 } else { 1 };
    let name = inside.split('/').take(depth).collect::<Vec<_>>().join("/");
    is_package_name(&name).then_some((modules, name))
}

fn is_package_name(name: &str) -> bool {
    let parts: Vec<_> = name.split('/').collect();
    parts.len() == if name.starts_with('@') { 2 } else { 1 }
        && parts.iter().all(|part| !part.is_empty() && !part.starts_with('.'))
}

/// The file of a package that a shell script of pnpm's runs. Its last command ends with that file,
/// relative to the script's own directory, and `"$@"`.
fn shim_target(shim: &Path) -> Option<PathBuf> {
    first_line(shim).filter(|line| line.trim() == "/bin/sh")?;
    let text = read_text(shim)?;
    let command = text.lines().rev().find_map(|line| line.trim_end().strip_suffix("\"$@\""))?;
    let word = shlex::split(command)?.pop()?;
    let relative = word.strip_prefix("$basedir/").or(word.strip_prefix("$basedir_abs/"))?;
    let target = shim.parent()?.join(relative);
    (target.is_file() && target.iter().any(|part| part == "node_modules")).then_some(target)
}

fn dependencies(path: &Path) -> Vec<String> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Manifest {
        dependencies: BTreeMap<String, IgnoredAny>,
        optional_dependencies: BTreeMap<String, IgnoredAny>,
        peer_dependencies: BTreeMap<String, IgnoredAny>,
    }

    let document = path.is_file().then(|| Document::read(path).ok()).flatten();
    let manifest: Manifest =
        document.and_then(|d| serde_json::from_str(&d.text).ok()).unwrap_or_default();
    let lists = [manifest.dependencies, manifest.optional_dependencies, manifest.peer_dependencies];
    lists.into_iter().flat_map(BTreeMap::into_keys).filter(|name| is_package_name(name)).collect()
}

/// What follows `#!`, if the file is a script.
fn first_line(program: &Path) -> Option<String> {
    let mut line = String::new();
    BufReader::new(File::open(program).ok()?.take(256)).read_line(&mut line).ok()?;
    line.strip_prefix("#!").map(str::to_owned)
}

/// The program that a `#!/usr/bin/env` line looks for.
fn interpreter(program: &Path) -> Option<String> {
    let line = first_line(program)?;
    let mut words = line.split_whitespace();
    words.next().filter(|first| first.ends_with("/env"))?;
    words.find(|word| !word.starts_with('-') && !word.contains('=')).map(str::to_owned)
}

/// What must be shared for an agent of the host's, or why it is refused.
pub(crate) fn resolve(
    context: &Context,
    profile: &Profile,
    has_host_usr: bool,
    tools: Option<&HostTools>,
    writable: &[&Path],
) -> (HostAgent, Option<Failure>) {
    let is_present = |path: &Path| {
        has_host_usr && path.starts_with("/usr") || tools.is_some_and(|tools| tools.covers(path))
    };
    let binary = profile.binary.as_ref().filter(|_| profile.kind() == Kind::Agent);
    match binary.map(|binary| find(context, binary, &is_present, writable)) {
        Some(Ok(found)) => (found, None),
        // An image is useful without the host's agent, if only to install the agent there, so this is only a warning.
        Some(Err(failure)) if !has_host_usr => {
            context.warn(failure.notice);
            Default::default()
        }
        other => (HostAgent::default(), other.and_then(Result::err)),
    }
}
