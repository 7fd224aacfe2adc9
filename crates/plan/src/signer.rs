//! `--sign`: the program, key and identity with which the user's git signs.
//!
//! They come from the system's and the user's config only, since a guest can write the repository's.

use std::path::Path;

use brig_base::paths::real_prefix;
use brig_base::{Context, Failure, Result, words};
use serde::Serialize;

use crate::git_config::{self, Setting};

const KEYS: &str =
    r"^(user\.(name|email|signingkey)|committer\.(name|email)|commit\.gpgsign|gpg\..*)$";

words!(Format { OpenPgp = "openpgp", X509 = "x509", Ssh = "ssh" });

#[derive(Clone, Debug, Serialize)]
pub struct Signer {
    pub format: Format,
    pub program: String,
    /// Absent where the identity, or `key_command`, chooses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip)]
    pub key_command: Option<String>,
    pub name: String,
    pub email: String,
}

/// What git's settings say of signing, in one project.
pub struct SigningConfig<'a> {
    context: &'a Context,
    settings: Vec<Setting>,
}

impl SigningConfig<'_> {
    /// The project counts for the user's `includeIf`. One whose config does not load is passed over.
    pub fn read<'a>(context: &'a Context, project: Option<&Path>) -> SigningConfig<'a> {
        let read = |directory: &Path| git_config::read(context, directory, KEYS).ok();
        let settings = project.and_then(read).or_else(|| read("/".as_ref())).unwrap_or_default();
        SigningConfig { context, settings }
    }

    fn last(&self, keys: &[&str], is_wanted: fn(&Setting) -> bool) -> Option<&str> {
        let found = self
            .settings
            .iter()
            .rfind(|setting| is_wanted(setting) && keys.contains(&&*setting.key));
        found.map(|setting| &*setting.value).filter(|value| !value.is_empty())
    }

    fn signs(&self, is_wanted: fn(&Setting) -> bool) -> bool {
        let is_true = |value: &str| !["false", "no", "off", "0"].contains(&&*value.to_lowercase());
        self.last(&["commit.gpgsign"], is_wanted).is_some_and(is_true)
    }

    pub fn user_signs(&self) -> bool {
        self.signs(|setting| setting.is_users)
    }

    /// Whether git on the host would sign a commit in the project.
    pub fn project_signs(&self) -> bool {
        self.signs(|_| true)
    }

    pub fn signer(&self) -> Result<Signer> {
        let cannot = |why: String, action: &str| {
            Failure::general(format!("the host cannot sign commits: {why}"))
                .action(format!("{action}, or use --no-sign"))
        };
        let mut of_user = self.settings.iter().filter(|setting| setting.is_users);
        if let Some(written) =
            of_user.find(|setting| self.context.guest_writes(&real_prefix(&setting.file)))
        {
            let why = format!("a sandbox could have written {}", written.file.display());
            return Err(cannot(why, "keep your git config outside what a sandbox can write"));
        }
        let own = |keys: &[&str]| self.last(keys, |setting| setting.is_users).map(String::from);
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
    pub asked: Option<bool>,
    /// Why commits are not signed, though git on the host would sign them.
    pub withheld: Option<Failure>,
    pub refused: Option<Failure>,
}

impl Signing {
    /// `asked` is from a flag or the record. Where neither it nor the profile says, `config` decides.
    pub fn resolve(
        config: &SigningConfig<'_>,
        asked: Option<bool>,
        of_profile: Option<bool>,
        is_new: bool,
    ) -> Signing {
        let (signer, is_wanted) = (config.signer(), config.project_signs());
        let has_key = signer.as_ref().is_ok_and(|signer| signer.key.is_some());
        // The repository's wish counts only before a guest of this session could have written it.
        let is_granted =
            is_new && is_wanted && has_key && of_profile.is_none() && !config.user_signs();
        let asked = asked.or(is_granted.then_some(true));
        let off = |why: Failure| Signing {
            asked,
            withheld: is_wanted.then_some(why),
            ..Signing::default()
        };
        match (asked.or(of_profile), signer) {
            (Some(false), _) => {
                off(Failure::general("signing is off").action("--sign turns it on"))
            }
            (Some(true), Err(refused)) => {
                Signing { asked, refused: Some(refused), ..Signing::default() }
            }
            (None, Err(why)) => off(why),
            (None, Ok(_)) if !config.user_signs() => {
                off(Failure::general("only the repository asks for it")
                    .action("--sign signs them with your key"))
            }
            (_, Ok(signer)) => Signing { asked, signer: Some(signer), ..Signing::default() },
        }
    }
}
