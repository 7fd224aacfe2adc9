//! Stands in front of `runc`, so that each container and build step trusts the sandbox's CAs.
//!
//! The CAs arrive as a mount in `/dev` and as variables, so nothing of them stays in an image.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use brig_protocol::{ALL_CAS, HOST_CAS, INIT};
use serde_json::{Value, json};

const BIN: &str = "/run/brig/docker-bin";
const TRUST: &str = "/run/brig/docker-trust";
const INSIDE: &str = "/dev/brig";
const VARIABLES: [(&str, &str); 6] = [
    ("SSL_CERT_FILE", "ca-bundle.crt"),
    ("CURL_CA_BUNDLE", "ca-bundle.crt"),
    ("GIT_SSL_CAINFO", "ca-bundle.crt"),
    ("REQUESTS_CA_BUNDLE", "ca-bundle.crt"),
    ("NODE_EXTRA_CA_CERTS", "host-ca.crt"),
    ("APT_CONFIG", "apt.conf"),
];

/// Installs the `runc` wrapper and its CA files, and returns the directory to put first on `dockerd`'s `PATH`.
pub fn install() -> io::Result<&'static str> {
    if !fs::exists(BIN)? {
        fs::create_dir_all(TRUST)?;
        fs::copy(ALL_CAS, format!("{TRUST}/ca-bundle.crt"))?;
        fs::copy(HOST_CAS, format!("{TRUST}/host-ca.crt"))?;
        fs::write(
            format!("{TRUST}/apt.conf"),
            format!("Acquire::https::CaInfo \"{INSIDE}/ca-bundle.crt\";\n"),
        )?;
        fs::create_dir(BIN)?;
        symlink(INIT, format!("{BIN}/runc"))?;
    }
    Ok(BIN)
}

/// Adds the CAs to the container or process that `arguments` describe, and then executes the real `runc`.
pub fn main(arguments: Vec<OsString>) -> io::Result<()> {
    let value_of = |option: &str| {
        arguments.windows(2).find(|pair| pair[0] == option).map(|pair| PathBuf::from(&pair[1]))
    };
    if let Some(bundle) = value_of("--bundle") {
        edit(&bundle.join("config.json"), add_to_container)?;
    } else if let Some(process) = value_of("--process") {
        edit(&process, add_to_process)?;
    }
    let path = std::env::var("PATH").unwrap_or_default().replace(&format!("{BIN}:"), "");
    Err(Command::new("runc").env("PATH", path).args(arguments).exec())
}

fn edit(path: &Path, change: fn(&mut Value)) -> io::Result<()> {
    let mut value = serde_json::from_slice(&fs::read(path)?)?;
    change(&mut value);
    fs::write(path, value.to_string())
}

fn add_to_container(config: &mut Value) {
    add_to_process(&mut config["process"]);
    if let Some(mounts) = config["mounts"].as_array_mut() {
        mounts.push(json!({"destination": INSIDE, "source": TRUST, "type": "bind", "options": ["bind", "ro"]}));
    }
}

/// Adds the variables that name the CA files, except those that the image or the user has set.
fn add_to_process(process: &mut Value) {
    let Some(environment) = process["env"].as_array_mut() else { return };
    for (name, file) in VARIABLES {
        if !environment
            .iter()
            .filter_map(Value::as_str)
            .any(|entry| entry.split('=').next() == Some(name))
        {
            environment.push(format!("{name}={INSIDE}/{file}").into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gets_the_cas_and_keeps_its_own_settings() {
        let mut config = json!({"process": {"env": ["SSL_CERT_FILE=/own"]}, "mounts": [{"destination": "/dev"}]});
        add_to_container(&mut config);
        let environment = config["process"]["env"].as_array().unwrap();
        assert_eq!(
            environment[..2],
            ["SSL_CERT_FILE=/own", "CURL_CA_BUNDLE=/dev/brig/ca-bundle.crt"]
        );
        assert_eq!(
            (environment.len(), &config["mounts"][1]["source"]),
            (VARIABLES.len(), &json!(TRUST))
        );
    }
}
