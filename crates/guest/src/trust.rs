//! Makes the guest trust the CAs that the host does.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use brig_protocol::{ALL_CAS, CA_BUNDLES, HOST_CAS, SPARE_CAS};

/// Writes into the skeleton a copy of each CA bundle that the root will have, with the `certificates` that it
/// lacks appended.
pub fn extend_bundles(certificates: &[String], skeleton: &str, image: &str) -> io::Result<()> {
    for bundle in CA_BUNDLES.iter().filter(|_| !certificates.is_empty()) {
        // A bundle behind a symlink is skipped, since a directory in the skeleton would hide the image's link.
        let read = |top: &str| {
            let path = format!("{top}{bundle}");
            fs::canonicalize(&path)
                .ok()
                .filter(|real| *real == path)
                .and_then(|real| fs::read_to_string(real).ok())
        };
        let Some(known) = read(skeleton).or_else(|| read(image)) else { continue };
        write(format!("{skeleton}{bundle}").as_ref(), &joined(&known, certificates))?;
    }
    Ok(())
}

/// Writes the bundles for programs that bring their own CAs, and read others only from a file that a variable names.
pub fn publish(certificates: &[String]) -> io::Result<()> {
    if certificates.is_empty() {
        return Ok(());
    }
    write(HOST_CAS.as_ref(), &certificates.concat())?;
    let known =
        CA_BUNDLES.iter().chain(&[SPARE_CAS]).find_map(|bundle| fs::read_to_string(bundle).ok());
    write(ALL_CAS.as_ref(), &joined(&known.unwrap_or_default(), certificates))
}

fn joined(known: &str, certificates: &[String]) -> String {
    let present: HashSet<_> = known.split_inclusive("-----END CERTIFICATE-----\n").collect();
    let lacking: String =
        certificates.iter().map(String::as_str).filter(|pem| !present.contains(pem)).collect();
    format!("{}\n{lacking}", known.trim_end())
}

fn write(path: &Path, content: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(body: &str) -> String {
        format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
    }

    #[test]
    fn a_bundle_gets_only_what_it_lacks_and_a_linked_one_is_left() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap().display().to_string();
        let skeleton = format!("{top}/skeleton");
        let image = format!("{top}/image");
        let [plain, linked] = [0, 1].map(|index| format!("{image}{}", CA_BUNDLES[index]));
        write(plain.as_ref(), &pem("known")).unwrap();
        fs::create_dir_all(Path::new(&linked).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(&plain, linked).unwrap();

        extend_bundles(&[pem("known"), pem("new")], &skeleton, &image).unwrap();
        let written =
            CA_BUNDLES.map(|bundle| fs::read_to_string(format!("{skeleton}{bundle}")).ok());
        assert_eq!(written, [Some(pem("known") + &pem("new")), None, None, None, None]);
    }
}
