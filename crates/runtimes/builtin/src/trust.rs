//! The CAs that the host trusts beyond its distribution's, as a TLS-inspecting proxy needs.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::Context;
use brig_protocol::{ALL_CAS, ByteBuf, HOST_CAS};
use rustls_native_certs::load_certs_from_paths;

const FILE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
const ANCHORS: [&str; 4] = [
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/trust/anchors",
    "/etc/ca-certificates/trust-source/anchors",
];

/// The extra CAs, in PEM. They are parsed and encoded again, so that a private key in the same file never
/// reaches the guest.
pub fn certificates(context: &Context) -> Vec<String> {
    let files =
        FILE_VARIABLES.iter().filter_map(|name| context.path(name)).filter(|path| path.is_file());
    let named = std::env::split_paths(context.raw("SSL_CERT_DIR").unwrap_or_default())
        .filter(|path| path.is_absolute());
    let directories = ANCHORS.iter().map(PathBuf::from).chain(named);
    let loaded = files
        .map(|file| load_certs_from_paths(Some(&file), None))
        .chain(directories.map(|directory| load_certs_from_paths(None, Some(&directory))));
    let mut certificates: Vec<_> =
        loaded.flat_map(|loaded| loaded.certs).map(|der| pem(&der)).collect();
    certificates.sort();
    certificates.dedup();
    certificates
}

/// The host's trust store, against which the secret proxy verifies servers.
pub fn roots() -> Vec<ByteBuf> {
    rustls_native_certs::load_native_certs().certs.iter().map(|root| root.to_vec().into()).collect()
}

/// Encodes a DER certificate as PEM.
pub fn pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

/// The variables that name the CA bundles, since Node and pip do not read the system's.
pub fn variables() -> Vec<String> {
    let bundled = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"].map(|name| format!("{name}={ALL_CAS}"));
    bundled.into_iter().chain([format!("NODE_EXTRA_CA_CERTS={HOST_CAS}")]).collect()
}
