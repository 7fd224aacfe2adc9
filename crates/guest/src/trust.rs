//! Makes the guest trust the CAs that the host does.

use std::fs;
use std::io;
use std::path::Path;

use brig_protocol::{ALL_CAS, CA_BUNDLES, HOST_CAS};

/// Writes each bundle that the root will have into the skeleton, with what it lacks.
pub fn extend_bundles(certificates: &[String], skeleton: &str, image: &str) -> io::Result<()> {
    for bundle in CA_BUNDLES.iter().filter(|_| !certificates.is_empty()) {
        // A directory in the skeleton would hide a link of the image's.
        let read = |top: &str| {
            let path = format!("{top}{bundle}");
            fs::canonicalize(&path)
                .ok()
                .filter(|real| *real == path)
                .and_then(|real| fs::read_to_string(real).ok())
        };
        let Some(known) = read(skeleton).or_else(|| read(image)) else { continue };
        let present: std::collections::HashSet<_> =
            known.split_inclusive("-----END CERTIFICATE-----\n").collect();
        let lacking: String =
            certificates.iter().map(String::as_str).filter(|pem| !present.contains(pem)).collect();
        write(format!("{skeleton}{bundle}").as_ref(), &format!("{known}\n{lacking}"))?;
    }
    Ok(())
}

/// For the programs that bring a bundle of their own, and take another from a variable.
pub fn publish(certificates: &[String]) -> io::Result<()> {
    if certificates.is_empty() {
        return Ok(());
    }
    write(HOST_CAS.as_ref(), &certificates.concat())?;
    let bundle = CA_BUNDLES.into_iter().find(|bundle| Path::new(bundle).exists());
    std::os::unix::fs::symlink(bundle.unwrap_or(HOST_CAS), ALL_CAS)
}

fn write(path: &Path, content: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)
}
