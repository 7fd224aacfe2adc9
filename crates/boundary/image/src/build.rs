//! Turns layers into a disk in an image store.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, ResultExt, files, json, text};

use crate::disk;
use crate::download::{Download, cannot_write};
use crate::layer::{self, Budget, Listing, MAX_UNPACKED};
use crate::manifest::{Resolved, corrupt};
use crate::store::{ImageStore, Stored};
use crate::tree::Tree;

const DOWNLOADS: usize = 4;
const TICK: Duration = Duration::from_millis(100);

/// Downloads an image's layers and makes its disk, unless the store has it already. `kept` is the directory of the
/// layers that earlier pulls fetched from the same registry.
pub fn from_layers(
    context: &Context,
    store: &ImageStore,
    image: &Resolved,
    kept: Option<&Path>,
    name: &str,
    progress: &dyn Progress,
) -> Result<Stored> {
    let id = &image.config.digest;
    let _lock = lock(store, id, || progress.stage(&format!("waiting for another pull of {name}")))?;
    let config = image.read_config()?;
    if let Some(stored) = store.get(id)? {
        return Ok(stored);
    }
    let program = disk::program(context)?;
    let total = image.layers.iter().fold(0, |total: u64, layer| total.saturating_add(layer.size));
    if total > MAX_UNPACKED {
        return Err(Failure::general(format!(
            "{name} is over the limit of {}",
            text::size(MAX_UNPACKED)
        )));
    }
    progress.announce(&format!("pulling {name} ({})", text::size(total)));
    // The work directory outlives a failure, so that the next pull can go on from it.
    let work = store.work()?.join(id.hex());
    files::make_private_directory(&work)?;
    let file = |(index, layer): (usize, &crate::manifest::Descriptor)| {
        work.join(format!("{index}-{}", layer.digest.hex()))
    };
    let paths: Vec<_> = image.layers.iter().enumerate().map(file).collect();

    let reusable = || {
        let layers = kept.into_iter().flat_map(|kept| {
            image.layers.iter().map(|layer| (kept.join(layer.digest.hex()), layer.size))
        });
        layers.zip(&paths)
    };
    // A kept layer is linked into place. The download then finds it complete, and checks it as it does any other.
    for ((kept, size), path) in reusable().filter(|(_, path)| !path.exists()) {
        if kept.metadata().is_ok_and(|kept| kept.len() == size) {
            fs::hard_link(kept, path).or_log("use a kept layer");
        }
    }
    let show = |done: u64| {
        progress.stage(&format!("pulling {name}: {} of {}", text::size(done), text::size(total)));
        progress.check_cancelled()
    };
    let mut tree = Tree::default();
    for listing in fetch_all(image, &paths, config.unpacked_digests(), &show)? {
        tree.add_layer(listing).or_cannot("use the image")?;
    }
    progress.stage(&format!("making the disk of {name}"));
    let stored = finish(&program, tree, &paths, &work, |draft| {
        store.add(id, draft, config.environment(), false)
    })?;
    for ((kept, _), path) in reusable() {
        fs::rename(path, kept).or_log("keep a layer");
    }
    files::remove_tree(&work).or_log("remove a pull's work directory");
    Ok(stored)
}

/// Makes a disk from the tar of a whole root, which `produce` writes.
pub fn from_root(
    context: &Context,
    store: &ImageStore,
    environment: Vec<String>,
    over_host: bool,
    produce: &mut dyn FnMut(&mut dyn Write) -> Result<()>,
    progress: &dyn Progress,
) -> Result<Stored> {
    let program = disk::program(context)?;
    let work = tempfile::tempdir_in(store.work()?).or_cannot("make a directory for the image")?;
    let path = work.path().join("root.tar");
    let file = File::create(&path).map_err(|error| cannot_write(&path, &error))?;
    produce(&mut Spool { file, written: 0, progress })?;

    progress.stage("making the image's disk");
    let (listing, digest) =
        layer::scan(&path, &Budget::default()).or_cannot("use the sandbox's archive")?;
    let id = Digest::of(json::compact(&(digest, &environment, over_host)));
    let _lock = lock(store, &id, || {})?;
    if let Some(stored) = store.get(&id)? {
        return Ok(stored);
    }
    let mut tree = Tree::default();
    tree.add_members(listing).or_cannot("use the sandbox's archive")?;
    finish(&program, tree, &[path], work.path(), |draft| {
        store.add(&id, draft, environment, over_host)
    })
}

fn lock(store: &ImageStore, id: &Digest, waiting: impl FnOnce()) -> Result<File> {
    files::lock(&store.work()?.join(format!("{}.lock", id.hex())), waiting)
}

fn finish(
    program: &Path,
    tree: Tree,
    layers: &[PathBuf],
    work: &Path,
    keep: impl FnOnce(&Path) -> Result<Stored>,
) -> Result<Stored> {
    // The draft gets a directory of its own, since the `sqfstar` of a killed pull may still be writing the last one.
    let drafts = tempfile::tempdir_in(work).map_err(|error| cannot_write(work, &error))?;
    let draft = drafts.path().join("disk");
    disk::write(program, tree, layers, &draft)?;
    keep(&draft)
}

fn fetch_all(
    image: &Resolved,
    paths: &[PathBuf],
    unpacked: &[Digest],
    show: &dyn Fn(u64) -> Result<()>,
) -> Result<Vec<Listing>> {
    let done: Vec<_> = paths.iter().map(|_| AtomicU64::new(0)).collect();
    let next = AtomicUsize::new(0);
    let cancelled = AtomicBool::new(false);
    let budget = Budget::default();
    let fetch = |index: usize| {
        let blob = &image.layers[index];
        let path = &paths[index];
        Download { origin: &*image.origin, blob, path, done: &done[index], cancelled: &cancelled }
            .run()?;
        let (listing, digest) =
            layer::scan(path, &budget).or_cannot(format_args!("use the layer {}", blob.digest))?;
        if digest == unpacked[index] { Ok(listing) } else { Err(corrupt(&unpacked[index])) }
    };
    let mut listings = vec![Listing::new(); paths.len()];
    std::thread::scope(|scope| {
        let (report, reports) = mpsc::channel();
        for report in std::iter::repeat_n(report, DOWNLOADS) {
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let mut indexes = indexes.take_while(|index| *index < paths.len());
            let fetch = &fetch;
            scope.spawn(move || indexes.all(|index| report.send((index, fetch(index))).is_ok()));
        }
        loop {
            let shown = show(done.iter().map(|done| done.load(Ordering::Relaxed)).sum());
            shown.inspect_err(|_| cancelled.store(true, Ordering::Relaxed))?;
            match reports.recv_timeout(TICK) {
                Ok((index, Ok(listing))) => listings[index] = listing,
                Ok((_, Err(failure))) => {
                    cancelled.store(true, Ordering::Relaxed);
                    return Err(failure);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(listings),
            }
        }
    })
}

struct Spool<'a> {
    file: File,
    written: u64,
    progress: &'a dyn Progress,
}

impl Write for Spool<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written > MAX_UNPACKED {
            return Err(io::Error::other(format!(
                "it is over the limit of {}",
                text::size(MAX_UNPACKED)
            )));
        }
        self.progress.stage(&format!("saving the root: {}", text::size(self.written)));
        self.file.write(bytes).inspect(|count| self.written += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
