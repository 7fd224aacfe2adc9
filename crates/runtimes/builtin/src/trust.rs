//! The CAs that the host trusts beyond its distribution's, as a TLS-inspecting proxy needs.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::Context;
use brig_plan::Plan;
use brig_protocol::{ALL_CAS, ByteBuf, HOST_CAS};
use rustls_native_certs::load_certs_from_paths;

const FILE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
/// The trust store for Maven and Gradle, since Java reads no bundle in PEM.
pub const JAVA_STORE: &str = "/etc/ssl/brig-java.jks";
const ANCHORS: [&str; 4] = [
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/trust/anchors",
    "/etc/ca-certificates/trust-source/anchors",
];

/// The files of the CAs that the settings of a plan's accounts name.
pub fn files_of(plan: &Plan) -> Vec<PathBuf> {
    plan.accounts().into_iter().flat_map(|own| own.ca_files.clone()).collect()
}

/// The extra CAs, in PEM. They are parsed and encoded again, so that a private key in the same file never
/// reaches the guest.
pub fn certificates(context: &Context, further: &[PathBuf]) -> Vec<String> {
    extra(context, further).iter().map(|der| pem(der)).collect()
}

/// The CAs that the user's variables and the host's own directories add, and those in the `further` files.
pub fn extra(context: &Context, further: &[PathBuf]) -> Vec<ByteBuf> {
    let files = FILE_VARIABLES
        .iter()
        .filter_map(|name| context.path(name))
        .chain(further.iter().cloned())
        .filter(|path| path.is_file());
    let named = std::env::split_paths(context.raw("SSL_CERT_DIR").unwrap_or_default())
        .filter(|path| path.is_absolute());
    let directories = ANCHORS.iter().map(PathBuf::from).chain(named);
    let loaded = files
        .map(|file| load_certs_from_paths(Some(&file), None))
        .chain(directories.map(|directory| load_certs_from_paths(None, Some(&directory))));
    let mut certificates: Vec<_> =
        loaded.flat_map(|loaded| loaded.certs).map(|der| ByteBuf::from(der.to_vec())).collect();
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

/// A Java key store of these trusted certificates. It has no password, so Java does not check the digest at its end.
pub fn java_store(certificates: &[ByteBuf]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, der) in certificates.iter().enumerate() {
        let (tag, size, created) = (
            TRUSTED_CERTIFICATE.to_be_bytes(),
            (der.len() as u32).to_be_bytes(),
            0u64.to_be_bytes(),
        );
        store.extend(
            [&tag[..], &text(&number.to_string()), &created, &text("X.509"), &size, der].concat(),
        );
    }
    [store, vec![0; 20]].concat()
}

/// The variables that have Maven and Gradle use [`JAVA_STORE`]. Gradle's client hands its own on to the daemon.
pub fn java_variables() -> [String; 2] {
    ["MAVEN_OPTS", "GRADLE_OPTS"]
        .map(|name| format!("{name}=-Djavax.net.ssl.trustStore={JAVA_STORE}"))
}

/// The variables that name the CA bundles, since Node and pip do not read the system's.
pub fn variables() -> Vec<String> {
    let bundled = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"].map(|name| format!("{name}={ALL_CAS}"));
    bundled.into_iter().chain([format!("NODE_EXTRA_CA_CERTS={HOST_CAS}")]).collect()
}
