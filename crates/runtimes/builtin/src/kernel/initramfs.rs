//! The initramfs: our PID 1, and the modules that this kernel does not have built in.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::{Context, Result, files};
use brig_protocol::MODULES_DIR;
use object::{Object, ObjectSection};

use super::{BUILT_IN, Kernel};
use crate::cache;

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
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
/// ext4 asks for this by its algorithm's name, so no dependency names it. Newer kernels lack it.
const CHECKSUM: &str = "crc32c_generic";

/// The initramfs, which is made once for each kernel and build of brig.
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
    let mut available = HashMap::new();
    index(&kernel.modules.join("kernel"), &mut available)?;
    let built_in = files::optional(fs::read_to_string(kernel.modules.join(BUILT_IN)))?;
    let built_in = built_in.ok_or_else(|| {
        io::Error::other(format!(
            "it has no {BUILT_IN}, which newer Debians keep in linux-base-{}",
            kernel.version
        ))
    })?;
    let built_in: Vec<_> =
        built_in.lines().filter_map(|line| module_name(Path::new(line))).collect();
    if let Some(name) = DRIVERS
        .iter()
        .find(|name| !available.contains_key(**name) && !built_in.iter().any(|b| b == *name))
    {
        return Err(io::Error::other(format!("it has no {name} driver")));
    }
    Ok(available)
}

fn assemble(kernel: &Kernel) -> io::Result<Vec<u8>> {
    let (mut available, mut modules) = (modules(kernel)?, Vec::new());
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

/// Appends a module after those that it depends on. A package has no `modules.dep` until it is
/// installed, so the dependencies come from the modules themselves.
fn load_order(
    name: &str,
    available: &mut HashMap<String, PathBuf>,
    order: &mut Vec<(String, Vec<u8>)>,
) -> io::Result<()> {
    let Some(path) = available.remove(name) else { return Ok(()) };
    let bytes = decompress(&path)?;
    let module = object::File::parse(&*bytes).map_err(io::Error::other)?;
    let info = module
        .section_by_name(".modinfo")
        .and_then(|section| section.data().ok())
        .unwrap_or_default();
    let depends = info.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"depends="));
    for dependency in String::from_utf8_lossy(depends.unwrap_or_default()).split(',') {
        load_order(&dependency.replace('-', "_"), available, order)?;
    }
    order.push((name.to_owned(), bytes));
    Ok(())
}

fn index(directory: &Path, modules: &mut HashMap<String, PathBuf>) -> io::Result<()> {
    for entry in files::optional(fs::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            index(&entry.path(), modules)?;
        } else if let Some(name) = module_name(&entry.path()) {
            modules.insert(name, entry.path());
        }
    }
    Ok(())
}

fn module_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_str()?.split_once(".ko")?.0.replace('-', "_"))
}

fn decompress(path: &Path) -> io::Result<Vec<u8>> {
    let file = io::BufReader::new(File::open(path)?);
    let mut reader: Box<dyn Read> = match path.extension().and_then(|extension| extension.to_str())
    {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(file, true)),
        Some("zst") => Box::new(zstd::Decoder::new(file)?),
        Some("gz") => Box::new(flate2::read::GzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}
