//! Kernels in EFI zboot form: a small EFI program, with the real image compressed inside it.
//! QEMU unpacks only those that use gzip, and Fedora's arm64 kernels use zstd.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use brig_base::digest::Digest;
use brig_base::{Context, Result, files};

use super::Kernel;
use crate::cache;

/// How many unpacked kernel images the cache keeps.
const KEPT: usize = 4;
const MAX_IMAGE: usize = 256 << 20;

/// The kernel's image in a form that QEMU can load.
pub fn loadable_image(context: &Context, kernel: &Kernel) -> Result<PathBuf> {
    let unusable = |error| kernel.unusable(context, &error);
    let file = File::open(&kernel.image).map_err(unusable)?;
    let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
    let Some(mut payload) = payload(file).map_err(unusable)? else {
        return Ok(kernel.image.clone());
    };
    let key = Digest::of(format!("{:?}", (&kernel.image, modified)));
    let path = context.dirs.cache.join("kernels").join(&key.hex()[..24]);
    if !path.exists() {
        cache::make_room(&path, KEPT);
        files::replace(
            &path,
            &files::read_limited(&mut payload, MAX_IMAGE).map_err(unusable)?,
            0o600,
        )?;
    }
    Ok(path)
}

/// Returns a reader of the decompressed kernel image, or `None` if the file is not in zboot form. Linux's
/// `zboot-header.S` gives the layout.
fn payload(mut file: impl Read + Seek + 'static) -> io::Result<Option<Box<dyn Read>>> {
    let mut header = [[0; 4]; 14];
    if file.read_exact(header.as_flattened_mut()).is_err()
        || !header[0].starts_with(b"MZ")
        || header[1] != *b"zimg"
    {
        return Ok(None);
    }
    file.seek(SeekFrom::Start(u32::from_le_bytes(header[2]).into()))?;
    let packed = file.take(u32::from_le_bytes(header[3]).into());
    let method = String::from_utf8_lossy(header[6..].as_flattened());
    Ok(Some(match method.split('\0').next().unwrap_or_default() {
        "zstd" | "zstd22" => Box::new(zstd::Decoder::new(packed)?.single_frame()),
        "gzip" => Box::new(flate2::read::GzDecoder::new(packed)),
        "xzkern" | "xz" => Box::new(lzma_rust2::XzReader::new(packed, false)),
        other => {
            return Err(io::Error::other(format!("brig cannot unpack its {other} compression")));
        }
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_payload_is_found_and_a_cut_one_is_an_error(image: Vec<u8>, stub: Vec<u8>) {
            let packed = zstd::encode_all(&image[..], 0).unwrap();
            let place = [56 + stub.len(), packed.len(), 0, 0].map(|number| (number as u32).to_le_bytes());
            let file = [b"MZ\0\0zimg", place.as_flattened(), b"zstd22", &[0; 26], &stub, &packed].concat();
            let read = |file: &[u8]| {
                let found = payload(io::Cursor::new(file.to_vec()))?;
                found.map(|payload| files::read_limited(payload, MAX_IMAGE)).transpose()
            };
            prop_assert_eq!(read(&file).unwrap(), Some(image));
            prop_assert!(read(&file[..file.len() - 1]).is_err());
            prop_assert_eq!(read(&stub).unwrap(), None);
        }
    }
}
