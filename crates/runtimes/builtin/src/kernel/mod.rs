//! The guest's kernel: a distribution's package, unpacked and never installed.

mod fetch;
mod initramfs;
mod modules;
pub mod prefetch;
mod zboot;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, ResultExt, files};
pub use initramfs::build as initramfs;
pub use modules::index as module_index;
pub use zboot::loadable_image;

/// The list of the drivers that are part of the kernel itself.
const BUILT_IN: &str = "modules.builtin";

/// A kernel package's files on the host.
#[derive(Debug)]
pub struct Kernel {
    pub version: String,
    /// The directory that holds `boot` and `lib`.
    pub top: PathBuf,
    pub image: PathBuf,
    /// The directory `lib/modules/<version>`.
    pub modules: PathBuf,
}

impl Kernel {
    fn is_complete(&self) -> bool {
        self.modules.join(BUILT_IN).exists()
    }

    /// Fails for a kernel that a guest cannot boot with.
    pub fn check(&self, context: &Context) -> Result<()> {
        initramfs::modules(self).map(drop).map_err(|error| self.unusable(context, &error))
    }

    fn unusable(&self, context: &Context, cause: &io::Error) -> Failure {
        Failure::runtime(format!("the kernel in {} is not usable: {cause}", self.top.display()))
            .action(how_to_get_one(context))
    }
}

pub fn can_be_fetched(context: &Context) -> bool {
    fetch::is_possible(context)
}

/// The advice to give when there is no usable kernel.
pub fn how_to_get_one(context: &Context) -> &'static str {
    match (can_be_fetched(context), context.path("BRIG_KERNEL_DIR")) {
        (true, None) => "run `brig kernel update`",
        (true, Some(_)) => "unset BRIG_KERNEL_DIR and run `brig kernel update`, or name another",
        (false, _) => fetch::UNPACK_ONE,
    }
}

/// The kernel that `BRIG_KERNEL_DIR` names, else the newest that has been fetched.
pub fn installed(context: &Context) -> Result<Option<Kernel>> {
    let Some(named) = context.path("BRIG_KERNEL_DIR") else { return Ok(fetched(context)) };
    newest(&named).map(Some).ok_or_else(|| {
        Failure::runtime(format!("BRIG_KERNEL_DIR names {}, which holds no kernel", named.display()))
            .note("brig looks for boot/vmlinuz-<version> and lib/modules/<version>")
            .action("unpack one there with `dpkg-deb -x <linux-image package>.deb <directory>`, or unset it")
    })
}

/// Returns the [`installed`] kernel. If there is none it fetches one, and if that fails it falls back on the host's.
#[tracing::instrument(name = "kernel", level = "debug", skip_all)]
pub fn obtain(context: &Context, progress: &dyn Progress) -> Result<Kernel> {
    if let Some(kernel) = installed(context)? {
        return Ok(kernel);
    }
    let _lock = lock(context, progress)?;
    fetched(context)
        .map_or_else(|| fetch::from_apt(context, progress), Ok)
        .or_else(|failure| of_host().ok_or(failure))
}

/// The newest fetched kernel. One that an older release fetched only in part does not count, and so
/// is fetched again.
fn fetched(context: &Context) -> Option<Kernel> {
    let all = unpacked_in(&store(context)).into_iter().chain(below(&store(context)));
    all.filter(Kernel::is_complete).max_by_key(order)
}

/// The newest kernel that the host has installed, and lets this user read.
pub fn of_host() -> Option<Kernel> {
    unpacked_in(Path::new("/")).into_iter().max_by_key(order)
}

/// Fetches the current kernel, and deletes the fetched ones that no sandbox is running.
pub fn update(context: &Context, progress: &dyn Progress, in_use: &[String]) -> Result<Kernel> {
    let _lock = lock(context, progress)?;
    let current = fetch::from_apt(context, progress)?;
    for old in below(&store(context)) {
        if old.version != current.version
            && !in_use.contains(&old.version)
            && old.top.ends_with(&old.version)
        {
            files::remove_tree(&old.top).or_log("remove an old kernel");
        }
    }
    Ok(current)
}

fn lock(context: &Context, progress: &dyn Progress) -> Result<File> {
    files::lock(&store(context).join(".lock"), || {
        progress.stage("waiting for another brig to fetch the kernel")
    })
}

fn store(context: &Context) -> PathBuf {
    context.dirs.data.join("kernel")
}

fn newest(directory: &Path) -> Option<Kernel> {
    unpacked_in(directory).into_iter().chain(below(directory)).max_by_key(order)
}

fn below(directory: &Path) -> Vec<Kernel> {
    let children = fs::read_dir(directory).into_iter().flatten().flatten();
    let finished = children.filter(|child| !child.file_name().as_encoded_bytes().starts_with(b"."));
    finished.flat_map(|child| unpacked_in(&child.path())).collect()
}

fn unpacked_in(top: &Path) -> Vec<Kernel> {
    let versions = ["lib/modules", "usr/lib/modules"]
        .into_iter()
        .flat_map(|place| fs::read_dir(top.join(place)));
    let kernel = |entry: fs::DirEntry| {
        let version = entry.file_name().into_string().ok()?;
        let modules = entry.path().canonicalize().ok()?;
        let images = [top.join(format!("boot/vmlinuz-{version}")), modules.join("vmlinuz")];
        let image = images.into_iter().find(|image| File::open(image).is_ok())?;
        Some(Kernel { version, top: top.to_owned(), image, modules })
    };
    versions.flatten().flatten().filter_map(kernel).collect()
}

fn order(kernel: &Kernel) -> Vec<u32> {
    numbers(&kernel.version)
}

/// A version's numbers, which compare as the versions do.
pub fn numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}
