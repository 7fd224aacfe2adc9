//! The initramfs: our PID 1, and the modules that this kernel does not have built in.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::{Context, Result, files};
use brig_protocol::MODULES_DIR;

use super::modules::{Module, find_all, name_of};
use super::{BUILT_IN, Kernel};
use crate::cache;

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
/// How many initramfs files the cache keeps.
const KEPT: usize = 4;
const DRIVERS: [&str; 9] = [
    "virtio_balloon",
    "virtio_pci",
    "virtio_console",
    "virtio_blk",
    "virtio_net",
    "virtiofs",
    "overlay",
    "ext4",
    "squashfs",
];
/// The module that ext4 needs for its checksums. ext4 asks for it by the algorithm's name, so it is not among
/// ext4's dependencies. Newer kernels have no such module.
const CHECKSUM: &str = "crc32c_generic";

/// Returns the path of the cached initramfs, which is made once for each kernel and build of brig.
pub fn build(context: &Context, kernel: &Kernel) -> Result<PathBuf> {
    let modified = kernel.image.metadata().and_then(|metadata| metadata.modified()).ok();
    let inputs = format!("{:?}", (&kernel.modules, modified, DRIVERS));
    let key = Digest::of([INIT, inputs.as_bytes()].concat());
    let path = context.dirs.cache.join("boot").join(&key.hex()[..24]).with_extension("cpio");
    if !cache::use_again(&path) && !path.exists() {
        cache::make_room(&path, KEPT);
        let archive = assemble(kernel).map_err(|error| kernel.unusable(context, &error))?;
        files::replace(&path, &archive, 0o600)?;
    }
    Ok(path)
}

/// The kernel's modules, by name. Fails if it lacks a driver that the guest needs.
pub fn modules(kernel: &Kernel) -> io::Result<HashMap<String, PathBuf>> {
    let available = find_all(&kernel.modules)?;
    let built_in = files::optional(fs::read_to_string(kernel.modules.join(BUILT_IN)))?;
    let built_in = built_in.ok_or_else(|| {
        io::Error::other(format!(
            "it has no {BUILT_IN}, which newer Debians keep in linux-base-{}",
            kernel.version
        ))
    })?;
    let built_in: Vec<_> = built_in.lines().filter_map(|line| name_of(Path::new(line))).collect();
    if let Some(name) = DRIVERS
        .iter()
        .find(|name| !available.contains_key(**name) && !built_in.iter().any(|b| b == *name))
    {
        return Err(io::Error::other(format!("it has no {name} driver")));
    }
    Ok(available)
}

fn assemble(kernel: &Kernel) -> io::Result<Vec<u8>> {
    let mut available = modules(kernel)?;
    let mut modules = Vec::new();
    for name in [CHECKSUM].iter().chain(&DRIVERS) {
        load_order(name, &mut available, &mut modules)?;
    }

    let entry = |name: &str, mode: u32, bytes: Vec<u8>| {
        (cpio::NewcBuilder::new(name).mode(mode), Cursor::new(bytes))
    };
    let mut entries = vec![
        entry("init", libc::S_IFREG | 0o755, INIT.to_vec()),
        entry(MODULES_DIR, libc::S_IFDIR | 0o755, Vec::new()),
    ];
    for (position, (name, bytes)) in modules.into_iter().enumerate() {
        entries.push(entry(
            &format!("{MODULES_DIR}/{position:03}-{name}"),
            libc::S_IFREG | 0o644,
            bytes,
        ));
    }
    cpio::write_cpio(entries.into_iter(), Vec::new())
}

/// Appends a module after those that it depends on.
fn load_order(
    name: &str,
    available: &mut HashMap<String, PathBuf>,
    order: &mut Vec<(String, Vec<u8>)>,
) -> io::Result<()> {
    let Some(path) = available.remove(name) else { return Ok(()) };
    let module = Module::read(&path)?;
    for dependency in module.dependencies()? {
        load_order(&dependency, available, order)?;
    }
    order.push((name.to_owned(), module.bytes));
    Ok(())
}
