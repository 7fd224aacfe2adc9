//! A kernel's modules. A package has no `modules.dep` until it is installed, so what each needs is
//! read from the module itself.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use brig_base::{Result, ResultExt, files};
use brig_unix::tree::Listing;
use object::{Object, ObjectSection};

/// A kernel module, decompressed.
pub struct Module {
    pub bytes: Vec<u8>,
}

impl Module {
    pub fn read(path: &Path) -> io::Result<Module> {
        let file = io::BufReader::new(File::open(path)?);
        let mut reader: Box<dyn Read> =
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("xz") => Box::new(lzma_rust2::XzReader::new(file, true)),
                Some("zst") => Box::new(zstd::Decoder::new(file)?),
                Some("gz") => Box::new(flate2::read::GzDecoder::new(file)),
                _ => Box::new(file),
            };
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        Ok(Module { bytes })
    }

    /// The values of one of the fields that `modinfo` shows.
    fn field(&self, name: &str) -> io::Result<Vec<String>> {
        let module = object::File::parse(&*self.bytes).map_err(io::Error::other)?;
        let info = module.section_by_name(".modinfo").and_then(|section| section.data().ok());
        let info = String::from_utf8_lossy(info.unwrap_or_default());
        Ok(info
            .split('\0')
            .filter_map(|field| field.strip_prefix(name)?.strip_prefix('='))
            .map(Into::into)
            .collect())
    }

    pub fn dependencies(&self) -> io::Result<Vec<String>> {
        Ok(self
            .field("depends")?
            .concat()
            .split_terminator(',')
            .map(|name| name.replace('-', "_"))
            .collect())
    }
}

/// The files of the modules in `top`, which is `lib/modules/<version>`, by name.
pub fn find_all(top: &Path) -> io::Result<HashMap<String, PathBuf>> {
    let top = top.join("kernel");
    let mut modules = HashMap::new();
    let Some(directory) = files::optional(fs::File::open(&top))? else { return Ok(modules) };
    Listing::all(directory, ())?.walk(|entry, ()| {
        modules.extend(name_of(entry.path).map(|name| (name, top.join(entry.path))));
        entry.kind().is_dir().then(|| entry.enter(())).transpose()
    })?;
    Ok(modules)
}

/// The module's name for a file such as `virtio-net.ko.xz`, with `_` for `-`. Returns `None` for any other file.
pub fn name_of(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_str()?.split_once(".ko")?.0.replace('-', "_"))
}

/// Returns an index of the modules for brig's `modprobe` in the guest, or `None` if `depmod` has made its own.
/// The index is cached beside `initramfs`.
pub fn index(top: &Path, initramfs: &Path) -> Result<Option<Vec<u8>>> {
    let cached = initramfs.with_extension("modules");
    if top.join("modules.dep").exists() {
        return Ok(None);
    } else if let Ok(index) = fs::read(&cached) {
        return Ok(Some(index));
    }
    let index =
        describe_all(top).or_cannot(format_args!("read the modules in {}", top.display()))?;
    files::replace(&cached, index.as_bytes(), 0o600).map(|()| Some(index.into()))
}

/// Describes every module, in the line formats of `modules.dep`, `modules.alias` and `modules.softdep`.
fn describe_all(top: &Path) -> io::Result<String> {
    let mut index = String::new();
    for (name, path) in find_all(top)? {
        let module = Module::read(&path)?;
        let path = path.strip_prefix(top).unwrap_or(&path).display();
        index += &format!("{path}: {}\n", module.dependencies()?.join(" "));
        index.extend(module.field("alias")?.iter().map(|alias| format!("alias {alias} {name}\n")));
        index.extend(
            module.field("softdep")?.iter().map(|wishes| format!("softdep {name} {wishes}\n")),
        );
    }
    Ok(index)
}
