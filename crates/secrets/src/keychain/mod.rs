//! The macOS login keychain, through `security`, in the Go brig's sealed layout.
//!
//! `security` takes a long password only as an argument, where `ps` shows it. So the value is
//! encrypted into `<name>.sealed`, and only its short key, in `<name>`, travels on stdin.

mod seal;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use brig_base::secret::{Secret, check_name};
use brig_base::{Failure, Result, ResultExt};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use zeroize::Zeroizing;

use self::seal::Key;
use crate::provenance::Provenance;
use crate::store::{Item, Listed, SERVICE, Store, damaged, unusable};

const NOT_FOUND: i32 = 44;

type Text = Zeroizing<String>;

pub struct Keychain {
    program: PathBuf,
}

impl Keychain {
    pub fn system() -> Keychain {
        Keychain { program: "/usr/bin/security".into() }
    }

    /// Runs `security`, and returns its output, or `None` if no such item exists.
    fn run(&self, arguments: &[&str], input: &str) -> Result<Option<Text>> {
        let run = || {
            let mut command = Command::new(&self.program);
            let mut child = command
                .args(arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            child
                .stdin
                .take()
                .iter_mut()
                .try_for_each(|stdin| stdin.write_all(input.as_bytes()))?;
            child.wait_with_output()
        };
        let output = run()
            .map_err(|error| unusable(format!("cannot run {}: {error}", self.program.display())))?;
        let stdout = Zeroizing::new(output.stdout);
        match output.status.code() {
            Some(0) => Ok(Some(Zeroizing::new(String::from_utf8_lossy(&stdout).into_owned()))),
            Some(NOT_FOUND) => Ok(None),
            _ => Err(unusable(format!(
                "the keychain refused: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            ))
            .action("allow the prompt, or run `security unlock-keychain`")),
        }
    }

    /// Another program's password, for `secret import`.
    pub fn password_of(&self, service: &str) -> Result<Option<Secret>> {
        let found = self.run(&["find-generic-password", "-s", service, "-w"], "")?;
        Ok(found.map(|text| Secret::new(text.strip_suffix('\n').unwrap_or(&text))))
    }

    fn password(&self, account: &str) -> Result<Option<Text>> {
        self.run(&["find-generic-password", "-s", SERVICE, "-a", account, "-w"], "")
    }

    fn remove(&self, account: &str) -> Result<()> {
        self.run(&["delete-generic-password", "-s", SERVICE, "-a", account], "").map(drop)
    }

    fn store_sealed(&self, name: &str, key: &Key, item: &Item) -> Result<()> {
        let account = sealed_account(name);
        let label = format!("brig: {name}");
        let sealed = key.seal(name, &item.value)?;
        self.run(
            &[
                "add-generic-password",
                "-s",
                SERVICE,
                "-a",
                &account,
                "-l",
                &label,
                "-D",
                "brig secret",
                "-U",
                "-w",
                &sealed,
            ],
            "",
        )?;
        // No part of this line can hold a quote: a secret's name allows none, and the rest is base64.
        let comment = item.provenance.encode().unwrap_or_default();
        let line = format!(
            "add-generic-password -s {SERVICE} -a {name} -l \"{label}\" -D \"brig secret\" -j \"{comment}\" -U -w "
        );
        self.run(&["-i"], &Zeroizing::new([&line, key.encode().as_str(), "\n"].concat()))?;
        match self.read(name)? {
            Some(stored) if stored.value == item.value => Ok(()),
            _ => {
                Err(Failure::general(format!("the keychain did not keep {name} as it was written")))
            }
        }
    }
}

fn sealed_account(name: &str) -> String {
    format!("{name}.sealed")
}

/// The text of one attribute in `security`'s description of an item.
fn attribute<'a>(description: &'a str, key: &str) -> Option<&'a str> {
    let line = description
        .lines()
        .find_map(|line| line.trim_start().strip_prefix(&format!("\"{key}\"<")))?;
    Some(line.split_once('"')?.1.strip_suffix('"')?.trim_end_matches("\\000"))
}

fn listed(description: &str) -> Option<Listed> {
    let name = attribute(description, "acct").filter(|name| check_name(name).is_ok())?;
    let modified = attribute(description, "mdat")
        .and_then(|time| DateTime::strptime("%Y%m%d%H%M%SZ", time).ok());
    (attribute(description, "svce") == Some(SERVICE)).then(|| Listed {
        name: name.into(),
        modified: modified.and_then(|time| TimeZone::UTC.to_timestamp(time).ok()),
        provenance: Provenance::decode(attribute(description, "icmt")),
    })
}

impl Store for Keychain {
    fn kind(&self) -> String {
        "keychain".into()
    }

    fn list(&self) -> Result<Vec<Listed>> {
        let dump = self.run(&["dump-keychain"], "")?.unwrap_or_default();
        Ok(dump.split("\nkeychain: ").filter_map(listed).collect())
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(self.run(&["find-generic-password", "-s", SERVICE, "-a", name], "")?.is_some())
    }

    fn read(&self, name: &str) -> Result<Option<Item>> {
        let Some(password) = self.password(name)? else { return Ok(None) };
        let value = match Key::decode(&password) {
            None => seal::unsealed(&password).ok_or("it is in no layout that brig knows"),
            Some(key) => self
                .password(&sealed_account(name))?
                .ok_or("its sealed half is gone")
                .and_then(|sealed| {
                    key.open(name, &sealed).ok_or("its sealed half does not open with its key")
                }),
        };
        let description = self
            .run(&["find-generic-password", "-s", SERVICE, "-a", name], "")?
            .unwrap_or_default();
        let provenance = Provenance::decode(attribute(&description, "icmt"));
        Ok(Some(Item { value: value.map_err(|cause| damaged(name, cause))?, provenance }))
    }

    fn write(&self, name: &str, item: &Item) -> Result<()> {
        let before = self.password(name)?;
        // An existing key is reused. Then one write replaces the value, and a crash cannot leave a key that does not
        // match it.
        let key = before
            .as_ref()
            .and_then(|password| Key::decode(password))
            .map_or_else(Key::generate, Ok)?;
        self.store_sealed(name, &key, item).inspect_err(|_| {
            if before.is_none() {
                self.delete(name).or_log("remove a half-written secret");
            }
        })
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.remove(name).and_then(|()| self.remove(&sealed_account(name)))
    }
}
