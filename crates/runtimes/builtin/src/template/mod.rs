//! Starts a guest by restoring one that was saved when its PID 1 first spoke.
//!
//! At that point it has no secret, share, disk content or user process. Its clock and randomness
//! come afresh with the boot message. QEMU cannot save a virtio-fs device, so that is plugged in
//! after the restore.

mod file;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::thread::JoinHandle;
use std::time::Duration;

use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Context, Notice, ResultExt, files, text};
use brig_protocol::{FromGuest, MAX_GUEST_FRAME, read_frame};
use rustix::fs::MemfdFlags;
use serde_json::json;

use crate::machine::Machine;
use crate::qemu::{self, Devices, Managed};
use crate::qmp::Monitor;
use crate::{cache, disk};

/// How many templates the cache keeps.
const KEPT: usize = 12;
/// How much of the kernel's image QEMU gets for a restore: more than the setup code at the start of an x86 kernel.
const KERNEL_HEADER: u64 = 64 << 10;
/// The free space that is needed: somewhat more than a template takes.
const ROOM: u64 = 200 << 20;
/// How long a failure is remembered. Where restoring does not work, trying at every start would
/// only slow it.
const RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// A saved guest in the cache.
pub struct Template {
    pub path: PathBuf,
    is_new: bool,
}

impl Template {
    /// Finds the machine's template, or makes it. Returns `None` on a platform that has no templates.
    #[tracing::instrument(name = "template", level = "debug", skip_all)]
    pub fn obtain(
        context: &Context,
        machine: &Machine,
        progress: &dyn Progress,
    ) -> Result<Option<Template>, NoTemplate> {
        // Hot-plugging takes other devices on arm64.
        if cfg!(not(target_arch = "x86_64")) {
            return Ok(None);
        }
        let directory = context.dirs.cache.join("templates");
        let path = directory.join(key(machine)).with_extension("vm");
        let marker = path.with_extension("failed");
        let draft = path.with_extension("draft");
        let unsaved = |cause: &dyn Display| NoTemplate { cause: cause.to_string(), marker: None };
        let failed = marker.metadata().and_then(|marker| marker.modified());
        if failed.is_ok_and(|at| at.elapsed().is_ok_and(|age| age < RETRY_AFTER)) {
            return Err(unsaved(&format!(
                "the last one failed; to try again now, delete {}",
                marker.display()
            )));
        }
        let preparing = || progress.stage("preparing a guest that later starts are restored from");
        let _lock = files::lock(&path.with_extension("lock"), preparing)
            .map_err(|failure| unsaved(&failure))?;
        // The template's time of modification shows that it is intact and must not change, so its last use is
        // noted on its lock file.
        let is_new = !(cache::use_again(&path.with_extension("lock")) && path.exists());
        if is_new {
            preparing();
            cache::make_room(&path, KEPT);
            // The draft is created first, so that no guest is booted for a template that cannot be written.
            let file = create_draft(&directory, &draft).map_err(|error| {
                unsaved(&format!("cannot write in {}: {error}", directory.display()))
            })?;
            make(machine, &file).and_then(|()| fs::rename(&draft, &path)).map_err(|error| {
                fs::remove_file(&draft).or_log("remove an unfinished template");
                NoTemplate { marker: Some(marker), ..unsaved(&error) }
            })?;
        }
        Ok(Some(Template { path, is_new }))
    }

    /// Deletes a template that failed where a cold boot worked. The next start makes it again.
    pub fn discard(self) {
        fs::remove_file(&self.path).or_log("remove a template");
        if self.is_new {
            File::create(self.path.with_extension("failed")).or_log("note that a template failed");
        }
    }
}

/// Why a guest boots cold.
pub struct NoTemplate {
    cause: String,
    /// The file to create so that later starts skip the attempt. It is set only if the attempt cost a boot.
    marker: Option<PathBuf>,
}

impl NoTemplate {
    /// Records the failure, to spare the next starts the attempt, and returns the warning.
    pub fn give_up(self) -> Notice {
        self.marker.map(File::create).transpose().or_log("note that a template failed");
        Notice::new(
            "this sandbox booted cold, which is slower: there is no template to start it from",
        )
        .note(self.cause)
    }
}

fn create_draft(directory: &Path, draft: &Path) -> io::Result<File> {
    let disk = rustix::fs::statvfs(directory)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) < ROOM {
        return Err(io::Error::other(format!("it needs {} free", text::size(ROOM))));
    }
    File::create(draft)
}

/// Describes the host's processor and kernel, for a template's key. They decide which features `-cpu host` has,
/// and the cache may be in a home directory that several machines share.
fn host_processor() -> Vec<String> {
    const STABLE: [&str; 7] =
        ["vendor_id", "cpu family", "model", "model name", "stepping", "microcode", "flags"];
    let lines = File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let is_stable =
        |line: &String| line.split_once(':').is_some_and(|(key, _)| STABLE.contains(&key.trim()));
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    lines.take_while(|line| !line.is_empty()).filter(is_stable).chain([release]).collect()
}

/// A digest of everything that the saved machine depends on. The initramfs counts by its name, which is derived
/// from its content.
fn key(machine: &Machine) -> String {
    let stamp = |path: &Path| path.metadata().ok().map(|file| (file.len(), file.modified().ok()));
    let programs = [&machine.qemu, &machine.kernel].map(|path| (path, stamp(path)));
    let devices =
        (machine.network.is_some(), machine.image.is_some(), machine.initramfs.file_name());
    let inputs = (
        qemu::MACHINE_VERSION,
        programs,
        devices,
        machine.accelerator.to_string(),
        machine.mem,
        machine.cpus,
        host_processor(),
    );
    Digest::of(format!("{inputs:?}")).hex()[..24].into()
}

fn memory_file(size: u64) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("brig", MemfdFlags::CLOEXEC)?);
    file.set_len(size).map(|()| file)
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).or_log("end the template's QEMU");
    }
}

fn make(machine: &Machine, draft: &File) -> io::Result<()> {
    let (control, their_control) = UnixStream::pair()?;
    let (monitor, their_monitor) = UnixStream::pair()?;
    // Nobody reads these sockets. The guest writes too little before it is saved to fill them.
    let (_console, console) = UnixStream::pair()?;
    let (_link, link) = UnixStream::pair()?;
    let (_output, log) = UnixStream::pair()?;
    let memory = memory_file(u64::from(machine.mem) << 20)?;
    let devices = Devices {
        disk: memory_file(disk::SIZE)?,
        lower: Vec::new(),
        image: machine.image.as_ref().map(|_| File::open(&machine.kernel)).transpose()?,
        console,
        control: their_control,
        monitor: their_monitor,
        shares: None,
        network: machine.network.as_ref().map(|_| link),
        managed: Some(Managed { memory: memory.try_clone()?, kernel_header: None }),
    };
    let _qemu = Running(qemu::spawn(machine, &devices, log.as_fd())?);
    drop(devices);
    control.set_read_timeout(Some(machine.ready_timeout))?;
    if read_frame::<FromGuest>(&control, MAX_GUEST_FRAME)? != FromGuest::Listening {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut monitor = Monitor::open(monitor, machine.ready_timeout)?;
    monitor.run("stop", json!({}))?;
    let (mut saved, channel) = UnixStream::pair()?;
    let reader = std::thread::spawn(move || {
        let mut state = Vec::new();
        saved.read_to_end(&mut state).map(|_| state)
    });
    monitor.migrate("migrate", channel)?;
    let state = reader.join().map_err(|_| io::ErrorKind::Other)??;
    file::write(draft, &memory, state)
}

/// A restore, from before QEMU starts until its guest runs.
pub struct Restore {
    /// Fills the memory while QEMU starts, and returns the devices' state.
    reading: JoinHandle<io::Result<Vec<u8>>>,
}

impl Restore {
    /// Starts to fill a new guest's memory from `template`. Also returns the files that QEMU is to be started with.
    pub fn prepare(template: &Path, machine: &Machine) -> io::Result<(Restore, Managed)> {
        let memory = memory_file(u64::from(machine.mem) << 20)?;
        let template = template.to_owned();
        let filled = memory.try_clone()?;
        let reading = std::thread::spawn(move || file::read(&template, &filled));
        let mut kernel_header = memory_file(0)?;
        io::copy(&mut File::open(&machine.kernel)?.take(KERNEL_HEADER), &mut kernel_header)?;
        Ok((Restore { reading }, Managed { memory, kernel_header: Some(kernel_header) }))
    }

    /// Loads the devices' state into QEMU, resumes the guest, and plugs in the file server.
    pub fn finish(self, monitor: &mut Monitor) -> io::Result<()> {
        let (mut feed, channel) = UnixStream::pair()?;
        // By default QEMU would send network frames to announce that the guest has migrated.
        monitor.run("migrate-set-parameters", json!({"announce-rounds": 0}))?;
        let reading = self.reading;
        // QEMU takes the state as it comes, so it gets ready while the memory is filled.
        let feeding = std::thread::spawn(move || {
            feed.write_all(&reading.join().map_err(|_| io::ErrorKind::Other)??)
        });
        let migrated = monitor.migrate("migrate-incoming", channel);
        migrated.map_err(|error| match feeding.is_finished().then(|| feeding.join()) {
            Some(Ok(Err(cause))) => cause,
            _ => error,
        })?;
        monitor.run("cont", json!({}))?;
        monitor.run("device_add", qemu::shares_device())
    }
}
