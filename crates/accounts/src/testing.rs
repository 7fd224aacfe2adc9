//! A home with settings in it, for tests.

use std::fs;
use std::path::PathBuf;

use brig_base::Context;

use crate::{Accounts, GuestFile};

/// The end of every planted secret.
pub const MARK: &str = "planted0123456789";

pub struct Home {
    _scratch: tempfile::TempDir,
    pub top: PathBuf,
    pub context: Context,
}

impl Home {
    /// `@` at the end of a word in a file or a variable stands for [`MARK`]. `project` is the directory that guests have.
    pub fn with(variables: &[(&str, &str)], files: &[(&str, &str)]) -> Home {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let marked = |text: &str| text.replace("-@", &format!("-{MARK}"));
        fs::create_dir(top.join("project")).unwrap();
        for (path, text) in files {
            fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
            fs::write(top.join(path), marked(text)).unwrap();
        }
        let own = [("HOME".into(), top.clone().into()), ("PATH".into(), "/usr/bin:/bin".into())];
        let all = own
            .into_iter()
            .chain(variables.iter().map(|(name, value)| (name.into(), marked(value).into())));
        let context =
            Context::new(all, top.clone(), Box::new(drop), |_| Default::default()).unwrap();
        context.mark_shared(&top.join("project"));
        Home { _scratch: scratch, top, context }
    }
}

/// Each credential as `origins value`, with `@` for [`MARK`] and a Basic login decoded.
pub fn grants(accounts: &Accounts) -> Vec<String> {
    let shown = |own: &crate::Credential| {
        let value = own
            .account
            .value
            .as_ref()
            .map(|issued| String::from_utf8(issued.value.0.clone()).unwrap());
        let value = value.unwrap_or_else(|| {
            format!("{:?}", own.account.usage).split([' ', '(']).next().unwrap().into()
        });
        let pair = value.strip_prefix("Basic ").and_then(|text| {
            base64::Engine::decode(&base64::engine::general_purpose::STANDARD, text).ok()
        });
        format!(
            "{} {}",
            own.account.origins[0],
            pair.map_or(value, |pair| String::from_utf8(pair).unwrap())
        )
        .replace(MARK, "@")
    };
    accounts.credentials.iter().map(shown).collect()
}

/// All that the guest and the user are shown, after a check that no secret is in it.
pub fn shown(accounts: &Accounts) -> String {
    let variables = accounts.variables.iter().map(|(name, value)| format!("{name}={value}\n"));
    let files = accounts.files.iter().map(|(path, file)| match file {
        GuestFile::Text(text) => format!("{path}: {text}\n"),
        GuestFile::Settings(keys) => format!("{path}: {keys}\n"),
    });
    let text =
        String::from_iter(variables.chain(files).chain(accounts.system_files.values().cloned()));
    let rest = format!(
        "{:?}",
        (
            &accounts.servers,
            &accounts.left_out,
            &accounts.questions,
            &accounts.refused,
            &accounts.warnings
        )
    );
    assert!(!text.contains(MARK) && !rest.contains(MARK), "{text}{rest}");
    text
}
