//! `--sign`: the program, key and identity with which the user's git signs.
//!
//! They come from the system's and the user's config only, since a guest can write the repository's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brig_base::git::ConfigEntry;
use brig_base::paths::real_prefix;
use brig_base::{Context, Failure, Result, words};
use brig_config::profile::Profile;
use brig_state::record::{self, Record};
use serde::Serialize;

const KEYS: &str =
    r"^(user\.(name|email|signingkey)|committer\.(name|email)|commit\.gpgsign|gpg\..*)$";

words!(Format { OpenPgp = "openpgp", X509 = "x509", Ssh = "ssh" });

/// The program, key and identity with which the host signs a guest's commits.
#[derive(Clone, Debug, Serialize)]
pub struct Signer {
    pub format: Format,
    pub program: String,
    /// The value of `user.signingkey`, or `None` if the identity or `key_command` chooses the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The value of `gpg.ssh.defaultKeyCommand`.
    #[serde(skip)]
    pub key_command: Option<String>,
    pub name: String,
    pub email: String,
}

/// What git's settings say of signing, in one project.
pub struct SigningConfig<'a> {
    context: &'a Context,
    settings: Vec<ConfigEntry>,
}

impl SigningConfig<'_> {
    /// Reads git's settings in the project, since the user's `includeIf` may depend on that. If the project's config
    /// does not load, they are read outside any project.
    pub fn read<'a>(context: &'a Context, project: Option<&Path>) -> SigningConfig<'a> {
        let read = |directory: &Path| brig_base::git::config(context, directory, KEYS).ok();
        let settings = project.and_then(read).or_else(|| read("/".as_ref())).unwrap_or_default();
        SigningConfig { context, settings }
    }

    fn last(&self, keys: &[&str], is_wanted: fn(&ConfigEntry) -> bool) -> Option<&str> {
        let found = self
            .settings
            .iter()
            .rfind(|setting| is_wanted(setting) && keys.contains(&&*setting.key));
        found.map(|setting| &*setting.value).filter(|value| !value.is_empty())
    }

    fn signs(&self, is_wanted: fn(&ConfigEntry) -> bool) -> bool {
        let is_true = |value: &str| !["false", "no", "off", "0"].contains(&&*value.to_lowercase());
        self.last(&["commit.gpgsign"], is_wanted).is_some_and(is_true)
    }

    fn user_signs(&self) -> bool {
        self.signs(|setting| setting.is_users())
    }

    /// Whether git on the host would sign a commit in the project.
    fn project_signs(&self) -> bool {
        self.signs(|_| true)
    }

    fn files(&self) -> BTreeSet<PathBuf> {
        self.settings
            .iter()
            .filter(|setting| setting.is_users())
            .map(|setting| setting.file.clone())
            .collect()
    }

    /// The signer that the user's git config describes, or why the host cannot sign. `known` is what the sandbox's
    /// record has, and the config must still come from the same files.
    pub fn signer(&self, known: Option<&record::Signing>) -> Result<Signer> {
        let cannot = |why: String, action: &str| {
            Failure::general(format!("the host cannot sign commits: {why}"))
                .action(format!("{action}, or use --no-sign"))
        };
        let mut of_user = self.settings.iter().filter(|setting| setting.is_users());
        if let Some(written) =
            of_user.find(|setting| self.context.guest_writes(&real_prefix(&setting.file)))
        {
            let why = format!("a sandbox could have written {}", written.file.display());
            return Err(cannot(why, "keep your git config outside what a sandbox can write"));
        }
        if let Some(other) =
            known.and_then(|known| known.files.symmetric_difference(&self.files()).next().cloned())
        {
            let why = format!(
                "whether git reads {} here has changed, which a sandbox can cause",
                other.display()
            );
            return Err(cannot(
                why,
                "see what `brig plan --sign` would sign with, and accept that with --sign",
            ));
        }
        let own = |keys: &[&str]| self.last(keys, |setting| setting.is_users()).map(String::from);
        let required = |keys: [&str; 2]| {
            own(&keys[..1]).or_else(|| own(&keys[1..])).ok_or_else(|| {
                cannot(
                    format!("your own git config has no {}", keys[1]),
                    "set it with `git config --global`",
                )
            })
        };
        let format = own(&["gpg.format"]).map_or(Ok(Format::OpenPgp), |format| format.parse());
        let format =
            format.map_err(|cause| cannot(format!("gpg.format: {cause}"), "correct it"))?;
        let (keys, program): (&[&str], _) = match format {
            Format::OpenPgp => (&["gpg.program", "gpg.openpgp.program"], "gpg"),
            Format::X509 => (&["gpg.x509.program"], "gpgsm"),
            Format::Ssh => (&["gpg.ssh.program"], "ssh-keygen"),
        };
        let key_command = own(&["gpg.ssh.defaultkeycommand"]);
        let key = match (format, &key_command) {
            (Format::Ssh, None) => Some(required(["user.signingkey"; 2])?),
            _ => own(&["user.signingkey"]),
        };
        Ok(Signer {
            format,
            program: own(keys).unwrap_or(program.into()),
            key,
            key_command,
            name: required(["committer.name", "user.name"])?,
            email: required(["committer.email", "user.email"])?,
        })
    }
}

/// Whether a sandbox's commits are signed.
#[derive(Default)]
pub(crate) struct Signing {
    pub signer: Option<Signer>,
    /// What the record keeps.
    pub found: Option<record::Signing>,
    /// Why commits are not signed, though git on the host would sign them.
    pub withheld: Option<Failure>,
    pub refused: Option<Failure>,
}

impl Signing {
    /// Decides whether commits are signed. `asked` is the merged setting, and `flag` is what the flags alone say. If no
    /// layer sets it, git's settings decide.
    pub fn resolve(
        config: &SigningConfig<'_>,
        profile: &Profile,
        record: &Record,
        asked: Option<bool>,
        flag: Option<bool>,
    ) -> Signing {
        let known = record.signing.as_ref().filter(|_| flag != Some(true));
        let signer = config.signer(known);
        let was_on = known.is_some_and(|known| known.is_on);
        let has_key = signer.as_ref().is_ok_and(|signer| signer.key.is_some());
        let has_identity =
            config.context.value(&profile.name, "GIT_IDENTITY").as_deref() != Some("0");
        // The repository's own `commit.gpgsign` counts only before a guest of this session could have written it.
        let begins =
            config.user_signs() || record.runtime.is_empty() && config.project_signs() && has_key;
        // Another shell's settings must not leave a running agent's commits unsigned.
        let goes_on = was_on && (config.project_signs() || signer.is_err());
        let is_on = asked.unwrap_or(goes_on || begins && has_identity && signer.is_ok());
        let files = known.map_or_else(|| config.files(), |known| known.files.clone());
        let signing =
            Signing { found: Some(record::Signing { files, is_on }), ..Signing::default() };
        let withheld = match signer {
            Ok(signer) if is_on => return Signing { signer: Some(signer), ..signing },
            Err(refused) if is_on => return Signing { refused: Some(refused), ..signing },
            Err(why) if asked.is_none() => why,
            _ => Failure::general("signing is off").action("--sign turns it on"),
        };
        Signing { withheld: config.project_signs().then_some(withheld), ..signing }
    }
}
