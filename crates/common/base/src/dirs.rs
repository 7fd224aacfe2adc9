//! Where brig keeps its files.

use std::io;
use std::path::{Path, PathBuf};

use crate::paths::follow;
use crate::{Result, ResultExt, files};

/// The host paths that brig uses, as the variables and the defaults give them.
#[derive(Default, Clone)]
pub struct Dirs {
    /// The user's home on the host.
    pub home: PathBuf,
    /// The directory of the sandboxes, their homes and their history: `~/.brig` by default.
    pub state: PathBuf,
    /// Where the Go brig keeps its network and port records.
    pub gateway: PathBuf,
    /// The directory in which the gateways of sandboxes with the `shared` posture find each other.
    pub switch: PathBuf,
    pub config: PathBuf,
    /// The administrator's file of defaults and restrictions. No variable moves it.
    pub system_config: PathBuf,
    pub profiles: PathBuf,
    pub policies: PathBuf,
    pub cache: PathBuf,
    pub data: PathBuf,
}

impl Dirs {
    /// The directories that decide what a sandbox may do. No guest sees any of them.
    pub fn own(&self) -> [&Path; 6] {
        [&self.state, &self.config, &self.profiles, &self.policies, &self.cache, &self.data]
            .map(PathBuf::as_path)
    }

    /// The paths to hide from a guest that has `shares`: brig's own directories, those that brig would use with no
    /// variables set, and whatever a linked profile or policy leads to.
    pub fn concealed(&self, shares: &[&Path]) -> Result<Vec<PathBuf>> {
        let defaults = [".brig", ".config/brig", ".cache/brig", ".local/share/brig"];
        let mut named: Vec<_> = self.own().map(Path::to_owned).into();
        named.extend(defaults.map(|path| self.home.join(path)));
        named.extend([self.gateway.clone(), self.switch.clone(), self.user_config()]);
        named.extend(
            self.system_config.parent().filter(|directory| directory.exists()).map(Path::to_owned),
        );
        let shelves = [&self.profiles, &self.policies].into_iter().flat_map(std::fs::read_dir);
        named.extend(shelves.flatten().flatten().map(|e| e.path()).filter(|p| p.is_symlink()));

        let mut concealed = Vec::new();
        for path in named {
            let real = follow(&path, &mut |_, _| {});
            let checked = |real: PathBuf| -> io::Result<PathBuf> {
                // Fail if the path cannot be examined: behind an unreadable directory, it could be a link to anywhere.
                if shares.iter().any(|share| real.starts_with(share)) {
                    files::optional(real.symlink_metadata())?;
                }
                Ok(real)
            };
            let hiding = format_args!("hide {} from the guest", path.display());
            concealed.push(real.and_then(checked).or_cannot(hiding)?);
            concealed.push(path);
        }
        Ok(concealed)
    }

    /// The user's file of defaults.
    pub fn user_config(&self) -> PathBuf {
        self.config.join("config")
    }

    /// The directory of the guest homes that brig makes.
    pub fn homes(&self) -> PathBuf {
        self.state.join("homes")
    }

    /// The directory that has a subdirectory for each sandbox, with its record.
    pub fn sandboxes(&self) -> PathBuf {
        self.state.join("sandboxes")
    }
}
