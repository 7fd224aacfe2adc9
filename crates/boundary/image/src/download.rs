//! Copies one blob to disk, with retries and resumption, and checks its digest.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use brig_base::{Failure, Result};

use crate::layer::Hashing;
use crate::manifest::{Descriptor, Origin, corrupt};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// The failure of one attempt at a download, with whether to try again.
pub enum DownloadError {
    /// The failure is worth another attempt, after at least this pause.
    Transient(Failure, Duration),
    Final(Failure),
}

impl From<Failure> for DownloadError {
    fn from(failure: Failure) -> DownloadError {
        DownloadError::Final(failure)
    }
}

impl DownloadError {
    /// Classifies an error from reading `what`. All are transient, except that of a size limit.
    pub fn reading(what: &str, error: &io::Error) -> DownloadError {
        let failure = Failure::general(format!("cannot read {what}: {error}"));
        match error.kind() {
            io::ErrorKind::FileTooLarge => DownloadError::Final(failure),
            _ => DownloadError::Transient(
                failure.action("try again; a download goes on from where it stopped"),
                Duration::ZERO,
            ),
        }
    }
}

/// Runs `attempt` up to [`ATTEMPTS`] times while its failures are transient, with a growing pause between.
pub fn with_retries<T>(mut attempt: impl FnMut() -> Result<T, DownloadError>) -> Result<T> {
    let mut failed = 0;
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(DownloadError::Transient(_, pause)) if failed + 1 < ATTEMPTS => {
                std::thread::sleep(pause.max(FIRST_PAUSE * (1 << failed)));
                failed += 1;
            }
            Err(DownloadError::Transient(failure, _) | DownloadError::Final(failure)) => {
                return Err(failure);
            }
        }
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    let failure = Failure::general(format!("cannot write {}: {error}", path.display()));
    failure.action("if that disk is full, free some space, with `brig image prune` for example")
}

/// The download of one blob to the file at `path`, which may hold a part of it already.
pub struct Download<'a> {
    pub origin: &'a dyn Origin,
    pub blob: &'a Descriptor,
    pub path: &'a Path,
    /// How many bytes are on disk. Another thread reads it to show progress.
    pub done: &'a AtomicU64,
    pub cancelled: &'a AtomicBool,
}

impl Download<'_> {
    pub fn run(&self) -> Result<()> {
        let unwritable = |error: io::Error| cannot_write(self.path, &error);
        let file = File::options().append(true).create(true).open(self.path).map_err(unwritable)?;
        self.done.store(file.metadata().map_err(unwritable)?.len(), Ordering::Relaxed);
        // What an earlier pull left may be corrupt, so after a wrong digest the download starts afresh, once.
        for _ in 0..2 {
            while self.on_disk() < self.blob.size {
                // Only the attempts that bring no new bytes count against the limit.
                let before = self.on_disk();
                with_retries(|| match self.extend(&file) {
                    Err(DownloadError::Transient(..)) if self.on_disk() > before => Ok(()),
                    result => result,
                })?;
            }
            let digest = File::open(self.path).and_then(|file| Hashing::new(file).finish());
            if digest.map_err(unwritable)? == self.blob.digest {
                return Ok(());
            }
            file.set_len(0).map_err(unwritable)?;
            self.done.store(0, Ordering::Relaxed);
        }
        Err(corrupt(&self.blob.digest))
    }

    fn on_disk(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    fn extend(&self, mut file: &File) -> Result<(), DownloadError> {
        let (start, body) = self.origin.blob(&self.blob.digest, self.on_disk())?;
        let mut body = body.take(self.blob.size - start);
        let broken = |error: io::Error| {
            DownloadError::reading(&format!("the layer {}", self.blob.digest), &error)
        };
        io::copy(&mut body.by_ref().take(self.on_disk() - start), &mut io::sink())
            .map_err(broken)?;
        let mut buffer = vec![0; 256 << 10];
        while self.on_disk() < self.blob.size {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Failure::general("the pull was given up").into());
            }
            let count = body.read(&mut buffer).map_err(broken)?;
            if count == 0 {
                return Err(broken(io::Error::other("it is cut short")));
            }
            file.write_all(&buffer[..count]).map_err(|error| cannot_write(self.path, &error))?;
            self.done.fetch_add(count as u64, Ordering::Relaxed);
        }
        Ok(())
    }
}
