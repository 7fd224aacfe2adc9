//! Finds the host programs that brig runs, and passes over any that a guest could have written.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::Notice;
use crate::context::Context;
use crate::exposure::Taint;
use crate::paths::follow;

impl Context {
    /// Each absolute path at which `PATH` has `program`, trusted or not. A relative entry is skipped, since it could
    /// lead into the project.
    pub fn on_path(&self, program: &str) -> impl Iterator<Item = PathBuf> {
        let found = which::which_in_global(program, self.raw("PATH")).into_iter().flatten();
        found.filter(|path| path.is_absolute())
    }

    /// Finds a program to run on the host. It skips, with a warning, any that a guest could have written.
    pub fn which(&self, program: &str) -> Option<PathBuf> {
        self.on_path(program).find(|path| self.is_trusted(path))
    }

    /// As [`Context::which`], but also in `sbin`, which Debian leaves off the PATH of ordinary
    /// users.
    pub fn system_tool(&self, name: &str) -> Option<PathBuf> {
        let mut in_sbin = ["/usr/sbin", "/sbin"].iter().map(|top| Path::new(top).join(name));
        self.which(name).or_else(|| in_sbin.find(|path| path.exists()))
    }

    /// The `PATH` to give a host program that starts others. It leaves out each directory that a guest can write, or
    /// that holds a program which a guest could have written.
    pub fn safe_path(&self) -> OsString {
        let is_safe = |directory: &PathBuf| {
            let real = self.check_links(directory, |real| {
                self.taint(real).filter(|taint| *taint == Taint::Writable)
            });
            real.is_ok_and(|real| is_system(&real) || self.holds_only_trusted(&real))
        };
        let entries = std::env::split_paths(self.raw("PATH").unwrap_or_default());
        let safe: Vec<_> = entries.filter(|path| path.is_absolute() && is_safe(path)).collect();
        // An empty PATH would mean the current directory.
        std::env::join_paths(&safe)
            .ok()
            .filter(|_| !safe.is_empty())
            .unwrap_or("/usr/bin:/bin".into())
    }

    fn holds_only_trusted(&self, directory: &Path) -> bool {
        if !self.exposures().ever_covered(directory) {
            return true;
        }
        let is_trusted = |entry: std::fs::DirEntry| {
            let path = entry.path();
            rustix::fs::access(&path, rustix::fs::Access::EXEC_OK).is_err()
                || path.is_dir()
                || self.is_trusted(&path)
        };
        std::fs::read_dir(directory)
            .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_trusted)))
    }

    /// Whether no guest could have written the program. Warns of one that is passed over.
    fn is_trusted(&self, program: &Path) -> bool {
        let Err((path, taint)) = self.check_links(program, |real| self.taint(real)) else {
            return true;
        };
        let notice = Notice::new(format!(
            "not using {}: a sandbox could have written it",
            program.display()
        ));
        self.warn(match taint {
            Taint::Writable => {
                notice.action("keep this machine's tools outside what a sandbox can write")
            }
            Taint::Changed => notice.action(format!(
                "look at {}; if it is yours, `touch -h` it, or install it again",
                path.display()
            )),
        });
        false
    }

    /// Resolves `path`. Fails with the path at fault if a link on the way is tainted, or if `at_end` returns a taint
    /// for the real path.
    fn check_links(
        &self,
        path: &Path,
        at_end: impl Fn(&Path) -> Option<Taint>,
    ) -> Result<PathBuf, (PathBuf, Taint)> {
        let mut planted = None;
        let real = follow(path, &mut |link, _| {
            planted = planted.take().or_else(|| Some((link.to_owned(), self.taint(link)?)));
        });
        let real = real.map_err(|_| (path.to_owned(), Taint::Changed))?;
        planted.or_else(|| Some((real.clone(), at_end(&real)?))).map_or(Ok(real), Err)
    }

    /// Whether a guest can write what is at a real path, or could have written it.
    pub fn guest_writes(&self, path: &Path) -> bool {
        self.taint(path).is_some()
    }

    /// Whether a sandbox that exists can write what is at a real path, or an earlier one could have. Unlike
    /// [`Context::guest_writes`], it leaves out the sandbox that this command is about to make.
    pub fn guests_changed(&self, path: &Path) -> bool {
        self.exposures().taint(path).is_some()
    }

    /// Whether any guest has, has had or is about to get a directory at or above `path`.
    pub fn guests_have_had(&self, path: &Path) -> bool {
        let real = crate::paths::real_prefix(path);
        path.is_absolute() && (self.guest_writes(&real) || self.exposures().ever_covered(&real))
    }

    fn taint(&self, path: &Path) -> Option<Taint> {
        if is_system(path) {
            None
        } else if path.starts_with(self.dirs.homes())
            || self.shared().iter().any(|top| path.starts_with(top))
        {
            Some(Taint::Writable)
        } else {
            self.exposures().taint(path)
        }
    }
}

/// Whether a path is in one of the system's directories of programs. No guest can write these, so most commands need
/// not read every record to trust a program.
fn is_system(path: &Path) -> bool {
    ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].iter().any(|top| path.starts_with(top))
}
