//! What the host's packages shipped, according to dpkg, pacman or rpm.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use brig_base::digest::Digest;
use brig_base::{Context, Result, ResultExt, files, tool};
use sha2::Digest as _;

/// dpkg's database of installed packages.
pub const DPKG: &str = "/var/lib/dpkg/status";
const PACMAN: &str = "/var/lib/pacman/local";
const RPM: [&str; 2] = ["/usr/lib/sysimage/rpm", "/var/lib/rpm"];
const UCF: &str = "/var/lib/ucf/registry";
const RPM_TIMEOUT: Duration = Duration::from_secs(120);

/// The files that the host's installed packages shipped.
#[derive(Default)]
pub struct Packages {
    /// The paths in `/etc` and `/var`, each with its digest in hex if it has one.
    pub paths: BTreeMap<PathBuf, String>,
    /// The digest and name of every file, wherever it lies.
    files: BTreeSet<(String, String)>,
    /// The files that Debian's `ucf` has copied from elsewhere.
    copied: HashSet<PathBuf>,
    versions: BTreeSet<String>,
}

/// Where `path` is found in a system whose `/` is at `root`.
pub fn within(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

/// The files whose change means that packages may have changed.
pub fn databases() -> impl Iterator<Item = PathBuf> {
    let of_rpm = RPM.iter().flat_map(|top| {
        ["rpmdb.sqlite", "Packages", "Packages.db"].map(|name| Path::new(top).join(name))
    });
    [DPKG, PACMAN].map(PathBuf::from).into_iter().chain(of_rpm)
}

impl Packages {
    /// Reads the package database of the system at `root`. The result is empty if it has none of these package
    /// managers.
    pub fn read(context: &Context, root: &Path) -> Result<Packages> {
        let mut packages = Packages::default();
        // Another distribution may have dpkg as a tool, with nothing in its database.
        if within(root, DPKG).metadata().is_ok_and(|status| status.len() > 0) {
            packages.read_dpkg(root).or_cannot("read dpkg's database")?;
        } else if within(root, PACMAN).is_dir() {
            packages.read_pacman(root).or_cannot("read pacman's database")?;
        } else if let Some(rpm) = context.which("rpm") {
            packages.read_rpm(&rpm, root)?;
        }
        Ok(packages)
    }

    /// A digest that changes when a package is installed, upgraded or removed.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(format!("{:?}", self.versions))
    }

    /// Whether a package shipped these bytes: at `path`, or elsewhere for a script to copy there.
    pub fn shipped(&self, path: &Path, bytes: &[u8]) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        [hex::encode(md5::Md5::digest(bytes)), hex::encode(sha2::Sha256::digest(bytes))]
            .into_iter()
            .any(|digest| {
                let mut alike = self
                    .files
                    .range((digest.clone(), String::new())..)
                    .take_while(|file| file.0 == digest);
                self.paths.get(path) == Some(&digest)
                    || !bytes.is_empty()
                        && alike.any(|file| file.1 == name || self.copied.contains(path))
            })
    }

    fn add(&mut self, path: &str, digest: &str) {
        if !digest.is_empty() {
            self.files.insert((digest.into(), path.rsplit('/').next().unwrap_or_default().into()));
        }
        let path = path.trim_start_matches(['.', '/']);
        if path.starts_with("etc/") || path.starts_with("var/") {
            let known = self.paths.entry(Path::new("/").join(path)).or_default();
            if !digest.is_empty() {
                *known = digest.into();
            }
        }
    }

    fn read_dpkg(&mut self, root: &Path) -> io::Result<()> {
        for stanza in text(&within(root, DPKG))?.split("\n\n") {
            let field = |name: &str| stanza.lines().find_map(|line| line.strip_prefix(name));
            self.versions
                .insert(format!("{:?}", ["Package:", "Architecture:", "Version:"].map(field)));
            let listed = stanza.lines().skip_while(|line| *line != "Conffiles:").skip(1);
            for line in listed.map_while(|line| line.strip_prefix(' ')) {
                let line =
                    line.trim_end_matches(" remove-on-upgrade").trim_end_matches(" obsolete");
                line.rsplit_once(' ').into_iter().for_each(|(path, digest)| self.add(path, digest));
            }
        }
        for entry in fs::read_dir(within(root, DPKG).with_file_name("info"))? {
            let path = entry?.path();
            match path.extension().and_then(|end| end.to_str()) {
                Some("list") => text(&path)?.lines().for_each(|path| self.add(path, "")),
                Some("md5sums") => {
                    for (digest, path) in
                        text(&path)?.lines().filter_map(|line| line.split_once("  "))
                    {
                        self.add(path, digest);
                    }
                }
                _ => {}
            }
        }
        self.copied = text(&within(root, UCF))?
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1))
            .map(Into::into)
            .collect();
        Ok(())
    }

    fn read_pacman(&mut self, root: &Path) -> io::Result<()> {
        for entry in fs::read_dir(within(root, PACMAN))? {
            let package = entry?.path();
            if !package.is_dir() {
                continue;
            }
            self.versions.insert(package.display().to_string());
            let tree = io::read_to_string(flate2::read::GzDecoder::new(File::open(
                package.join("mtree"),
            )?))?;
            for mut words in
                tree.lines().filter(|line| line.starts_with("./")).map(|line| line.split(' '))
            {
                let path = words.next().unwrap_or_default();
                self.add(
                    path,
                    words.find_map(|word| word.strip_prefix("sha256digest=")).unwrap_or_default(),
                );
            }
        }
        Ok(())
    }

    fn read_rpm(&mut self, rpm: &Path, root: &Path) -> Result<()> {
        let mut query = Command::new(rpm);
        query.env_clear().arg("--root").arg(root);
        // rpm is run only if a database exists, since it would create one where there is none.
        let Some(database) = RPM.iter().find(|top| within(root, top).is_dir()) else {
            return Ok(());
        };
        query.args([
            "--dbpath",
            database,
            "-qa",
            "--qf",
            "%{NEVRA}\\n[%{FILEDIGESTS} %{FILENAMES}\\n]",
        ]);
        for line in tool::run(&mut query, "rpm -qa", b"", RPM_TIMEOUT)?.lines() {
            match line.split_once(' ') {
                Some((digest, path)) => self.add(path, digest),
                None => drop(self.versions.insert(line.into())),
            }
        }
        Ok(())
    }
}

/// Reads a file as text. A missing file reads as empty, since an upgrade may have just removed it.
fn text(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&files::optional(fs::read(path))?.unwrap_or_default()).into_owned())
}
