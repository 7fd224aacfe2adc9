//! Builds the sandbox's root from its layers and mounts, and switches to it from the initramfs.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use brig_protocol::{
    Boot, Command, Entry, HOST_FILES_SHARE, INIT, MODULES_DIR, Mount, MountSource, REQUESTS_DIR,
    SHARES_TAG, TOOLS_SHARE, USR_SHARE,
};
use rustix::fs::{CWD, FileType};
use rustix::mount::{MountFlags, MoveMountFlags};

use crate::disk::Disk;
use crate::errors::{ResultExt, retry_until_present};
use crate::handles::{clone_mount, open_path};
use crate::kept_volume::Volume;
use crate::replay::Replay;
use crate::{accounts, archive, dependencies, requests, trust};

const DISK: &str = "/disk";
const IMAGE: &str = "/image";
const SHARES: &str = "/shares";
const OVERLAYS: &str = "/overlays";
const SKELETON: &str = "/skeleton";
const NEW_ROOT: &str = "/new";
const KERNEL_FILESYSTEMS: [(&str, &str); 3] =
    [("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev")];

/// What PID 1 keeps hold of after it has switched to the sandbox's root.
pub struct Root {
    pub disk: Disk,
    image: Option<File>,
    over_host: bool,
    pub dependencies: Option<dependencies::Queue>,
}

impl Root {
    /// Builds the root that `boot` describes, and switches to it. Also starts the thread that replays the host's edits.
    pub fn enter(boot: &Boot) -> io::Result<(Root, Replay)> {
        // The disk is sparse, so its inode tables read as zeroes already.
        retry_until_present(|| {
            mount(
                "/dev/vda",
                DISK,
                "ext4",
                MountFlags::NOATIME,
                c"noinit_itable,discard,no_prefetch_block_bitmaps",
            )
        })?;
        let disk = Disk(File::open(DISK)?);
        mount("tmpfs", SKELETON, "tmpfs", MountFlags::empty(), c"mode=0755")?;

        if boot.has_image {
            probe_again("/sys/block/vdb/device").or_cannot("find the image's disk")?;
            retry_until_present(|| mount("/dev/vdb", IMAGE, "squashfs", MountFlags::RDONLY, c""))?;
        }
        let image = boot.has_image.then(|| File::open(IMAGE)).transpose()?;
        boot.skeleton.iter().try_for_each(|entry| make_entry(entry, !boot.over_host))?;
        trust::extend_bundles(&boot.certificates, SKELETON, IMAGE)
            .or_cannot("add the host's CAs")?;
        find_shares().or_cannot("find the file server")?;
        mount(SHARES_TAG, SHARES, "virtiofs", MountFlags::NOATIME, c"")?;
        let tools =
            if boot.has_tools { format!(":{SHARES}/{TOOLS_SHARE}/.") } else { String::new() };
        if boot.over_host {
            // An image over the host's files holds a saved sandbox's changes, so it lies on top of them.
            let changes = |below: &str| {
                if boot.has_image { format!("{IMAGE}{below}:") } else { String::new() }
            };
            // The trailing dot steps into the share, which is a mount made on first use.
            let [files, usr] =
                [HOST_FILES_SHARE, USR_SHARE].map(|share| format!("{SHARES}/{share}/."));
            overlay(&format!("{}{SKELETON}:{files}{tools}", changes("")), "root", NEW_ROOT)?;
            overlay(&(changes("/usr") + &usr), "usr", &format!("{NEW_ROOT}/usr"))?;
            accounts::merge(&[&format!("{DISK}/root/upper"), IMAGE], &files, NEW_ROOT)
                .unwrap_or_else(|error| {
                    eprintln!("brig-init: cannot add the host's system accounts: {error}")
                });
        } else {
            overlay(&format!("{SKELETON}:{IMAGE}{tools}"), "root", NEW_ROOT)?;
        }
        // Shares are picked up here and attached inside, where links in a target mean what the
        // guest takes them to mean.
        let trees: Vec<_> = boot.mounts.iter().map(clone_share).collect::<io::Result<_>>()?;
        let mut followed = HashMap::new();
        for (spec, tree) in boot.mounts.iter().zip(&trees) {
            if let MountSource::Share { name, is_fixed: false } = &spec.source
                && tree.as_ref().is_some_and(is_directory)
            {
                followed.extend(clone_share(spec)?.map(|copy| (name.clone(), copy)));
            }
        }
        let requests = clone_mount(requests::DIRECTORY)?;
        let open_outside = |_| {
            fs::create_dir(OVERLAYS)?;
            let disk = Disk(disk.0.try_clone()?);
            let shares = HashMap::new();
            io::Result::Ok(dependencies::Handles {
                disk,
                device: open_path(SHARES)?,
                overlays: open_path(OVERLAYS)?,
                shares,
            })
        };
        let mut handles = boot.dependencies.as_ref().map(open_outside).transpose()?;
        let store_layers = [NEW_ROOT.to_owned(), format!("{SHARES}/{TOOLS_SHARE}/.")].into_iter();
        let store_layers =
            store_layers.filter(|_| boot.has_tools && handles.is_some()).map(open_path);
        let store_layers = store_layers.collect::<io::Result<_>>()?;
        switch_root().or_cannot("switch to the new root")?;
        mount_scratch_filesystems()?;
        fs::create_dir_all(REQUESTS_DIR)?;
        place(&requests, REQUESTS_DIR)?;
        disk.empty_trash();
        if !boot.keeps_tmp {
            disk.empty("tmp").or_cannot("empty /tmp")?;
        }
        for (name, target) in [("tmp", "/tmp"), ("var-tmp", "/var/tmp")] {
            // A sandbox whose disk is full must still start, for its user to make room.
            disk.bind(name, 0o1777, target)
                .or_else(|_| mount("tmpfs", target, "tmpfs", MountFlags::empty(), c"mode=1777"))?;
        }
        trust::publish(&boot.certificates).or_cannot("add the host's CAs")?;
        for (spec, tree) in boot.mounts.iter().zip(trees) {
            attach(spec, tree.as_ref()).or_cannot(format_args!("mount {}", spec.target))?;
            if let (MountSource::Share { name, .. }, Some(handles)) = (&spec.source, &mut handles) {
                handles.shares.extend(tree.map(|tree| (name.clone(), tree)));
            }
        }
        // The replay's thread starts before the seccomp filter is installed, so that the filter never holds it up.
        let replay = Replay::start(followed, store_layers);
        let dependencies = boot
            .dependencies
            .as_ref()
            .zip(handles)
            .map(|(settings, handles)| dependencies::start(settings, handles));
        Ok((
            Root {
                disk,
                image,
                over_host: boot.over_host,
                dependencies: dependencies.transpose()?,
            },
            replay,
        ))
    }

    /// The command that archives the root. The layers lie outside it, so it reaches them through
    /// our descriptors.
    pub fn archiver(&self) -> Command {
        let mut argv = vec![INIT.into(), archive::FLAG.into()];
        argv.push(if self.over_host { self.disk.path("usr/upper") } else { String::new() });
        argv.push(self.disk.path("root/upper"));
        argv.extend(self.image.iter().map(|image| format!("/proc/1/fd/{}", image.as_raw_fd())));
        let argv = argv.into_iter().map(|word| word.into_bytes().into()).collect();
        Command { argv, directory: "/".into(), ..Command::default() }
    }
}

pub fn mount_kernel_filesystems() -> io::Result<()> {
    KERNEL_FILESYSTEMS
        .iter()
        .try_for_each(|(kind, target)| mount(kind, target, kind, MountFlags::NOSUID, c""))
}

/// Loads the initramfs's modules in the order of their names, and deletes their files.
pub fn load_modules() -> io::Result<()> {
    let mut modules: Vec<_> = fs::read_dir(MODULES_DIR)?.flatten().map(|m| m.path()).collect();
    modules.sort();
    for module in modules {
        rustix::system::finit_module(File::open(&module)?, c"", 0)
            .or_cannot(format_args!("load {}", module.display()))?;
        fs::remove_file(module)?;
    }
    Ok(())
}

/// Adds the host's `entropy` to the kernel's random generator, and reseeds it.
#[allow(unsafe_code)]
pub fn seed_randomness(entropy: &[u8; 32]) -> io::Result<()> {
    const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
    const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
    #[repr(C)]
    struct RandPoolInfo(libc::c_int, libc::c_int, [u8; 32]);

    let pool = File::open("/dev/urandom")?;
    let info = RandPoolInfo(256, 32, *entropy);
    // SAFETY: `info` has the layout of `struct rand_pool_info` and holds the 32 bytes it declares.
    let added = unsafe { libc::ioctl(pool.as_raw_fd(), RNDADDENTROPY, &info) };
    // A restored guest has the template's generator, which would last until its next reseed.
    // SAFETY: this request takes no argument.
    match added | unsafe { libc::ioctl(pool.as_raw_fd(), RNDRESEEDCRNG) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Rescans the bus behind the root port for the virtio-fs device, which a restored guest has had
/// plugged in without being told.
fn find_shares() -> io::Result<()> {
    fs::write("/sys/class/pci_bus/0000:01/rescan", "1")
}

/// Rebinds a disk's driver: a restored guest still knows the size of the disk that it was saved
/// with.
fn probe_again(device: &str) -> io::Result<()> {
    let name =
        retry_until_present(|| fs::read_link(device))?.file_name().unwrap_or_default().to_owned();
    let order = |verb: &&str| {
        fs::write(format!("/sys/bus/virtio/drivers/virtio_blk/{verb}"), name.as_encoded_bytes())
    };
    ["unbind", "bind"].iter().try_for_each(order)
}

fn mount(source: &str, target: &str, kind: &str, flags: MountFlags, data: &CStr) -> io::Result<()> {
    fs::create_dir_all(target)?;
    rustix::mount::mount(source, target, kind, flags, data)
        .or_cannot(format_args!("mount {kind} at {target}"))
}

fn overlay(lower: &str, layer: &str, target: &str) -> io::Result<()> {
    let upper = format!("{DISK}/{layer}/upper");
    let work = format!("{DISK}/{layer}/work");
    fs::create_dir_all(&upper)?;
    fs::create_dir_all(&work)?;
    // These features are off, since they need a lower layer that never changes, and ours does change.
    let options = format!(
        "lowerdir={lower},upperdir={upper},workdir={work},\
         xino=off,index=off,metacopy=off,redirect_dir=off"
    );
    mount("overlay", target, "overlay", MountFlags::NOATIME, &CString::new(options)?)
}

fn make_entry(entry: &Entry, is_over_image: bool) -> io::Result<()> {
    let (Entry::Directory { path }
    | Entry::File { path, .. }
    | Entry::Program { path, .. }
    | Entry::Link { path, .. }) = entry;
    let is_link = |parent: &Path| Path::new(&format!("{IMAGE}{}", parent.display())).is_symlink();
    // The entry is skipped if one of its parents is a link in the image. The skeleton's directory would hide
    // that link, and all that the image keeps behind it.
    if is_over_image && Path::new(path).ancestors().skip(1).any(is_link) {
        return Ok(());
    }
    let place = format!("{SKELETON}{path}");
    let make = || match entry {
        Entry::Directory { .. } => fs::create_dir_all(&place),
        Entry::File { content, .. } => fs::write(&place, content),
        Entry::Program { content, .. } => fs::write(&place, content).and_then(|()| {
            fs::set_permissions(&place, std::os::unix::fs::PermissionsExt::from_mode(0o755))
        }),
        Entry::Link { target, .. } => symlink(target, &place),
    };
    make()
        .or_else(|_| make_parent(&place).and_then(|()| make()))
        .or_cannot(format_args!("create {path}"))
}

fn make_parent(path: &str) -> io::Result<()> {
    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)
}

fn clone_share(spec: &Mount) -> io::Result<Option<OwnedFd>> {
    let source = match &spec.source {
        MountSource::Share { name, .. } => format!("{SHARES}/{name}"),
        MountSource::Root => format!("{NEW_ROOT}{}", spec.target),
        MountSource::Tmpfs { .. } => return Ok(None),
    };
    clone_mount(&source).map(Some).or_cannot(format_args!("open the share for {}", spec.target))
}

fn is_directory(tree: &OwnedFd) -> bool {
    rustix::fs::fstat(tree).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

fn attach(spec: &Mount, tree: Option<&OwnedFd>) -> io::Result<()> {
    if let MountSource::Tmpfs { size, kept } = &spec.source {
        let kept = kept.as_ref().map(|kept| Volume::open(kept, &spec.target)).transpose()?;
        let options = CString::new(format!("size={size},mode=0700"))?;
        let flags = MountFlags::NODEV | MountFlags::NOSUID;
        mount("tmpfs", &spec.target, "tmpfs", flags, &options)?;
        return kept.map_or(Ok(()), Volume::start);
    }
    let tree = tree.ok_or(io::ErrorKind::NotFound)?;
    if is_directory(tree) {
        fs::create_dir_all(&spec.target)?;
    } else if !Path::new(&spec.target).exists() {
        make_parent(&spec.target)?;
        File::create(&spec.target)?;
    }
    place(tree, &spec.target)
}

fn place(tree: &OwnedFd, target: &str) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(rustix::mount::move_mount(tree, "", CWD, target, flags)?)
}

/// Moves the new root over `/`. A plain `chroot` would forbid the user namespaces that
/// bubblewrap, and so Codex, needs.
fn switch_root() -> io::Result<()> {
    for (_, target) in KERNEL_FILESYSTEMS {
        let inside = format!("{NEW_ROOT}{target}");
        fs::create_dir_all(&inside)?;
        rustix::mount::mount_move(target, inside)?;
    }
    std::env::set_current_dir(NEW_ROOT)?;
    rustix::mount::mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")?;
    std::env::set_current_dir("/")
}

fn mount_scratch_filesystems() -> io::Result<()> {
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, c"gid=5,mode=0620,ptmxmode=0666")?;
    mount("cgroup2", "/sys/fs/cgroup", "cgroup2", plain, c"")?;
    mount("tmpfs", "/run", "tmpfs", plain, c"mode=0755")?;
    for target in ["/dev/shm", "/run/lock"] {
        mount("tmpfs", target, "tmpfs", plain, c"mode=1777")?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (descriptor, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{descriptor}"), format!("/dev/{name}"))?;
    }
    Ok(())
}
