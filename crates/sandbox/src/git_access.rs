//! Who the guest commits as, and which hosts get its token, from the host's own git settings.

use std::collections::HashMap;

use brig_base::{Context, Failure, Notice, Result};
use brig_config::document::Document;
use brig_plan::Plan;

const FALLBACK_USER: &str = "x-access-token";

/// The identity and the login with which the guest uses git.
#[derive(Default)]
pub struct GitAccess {
    /// Who the guest commits as. `None` under `BRIG_GIT_IDENTITY=0`.
    pub identity: Option<Identity>,
    /// The user name that is sent with the token. It is set only under `BRIG_GIT_CONFIG`.
    pub user: Option<String>,
    /// The hosts for which the guest's git is given the token.
    pub hosts: Vec<String>,
}

/// The author and committer of the guest's commits.
pub struct Identity {
    pub name: Option<String>,
    pub email: Option<String>,
}

impl GitAccess {
    /// Reads the `BRIG_GIT_*` variables, and takes what they leave out from the host's settings for git and `gh`.
    #[tracing::instrument(name = "git", level = "debug", skip_all)]
    pub fn resolve(context: &Context, plan: &Plan) -> Result<GitAccess> {
        let setting = |key: &str| context.value(&plan.profile.name, key);
        let config = std::cell::LazyCell::new(|| host_config(context));
        let configured = |key: &str| config.get(key).cloned().filter(|value| !value.is_empty());
        let mut access = GitAccess::default();
        if setting("GIT_IDENTITY").as_deref() != Some("0") {
            access.identity = Some(Identity {
                name: setting("GIT_NAME").or_else(|| configured("user.name")),
                email: setting("GIT_EMAIL").or_else(|| configured("user.email")),
            });
        }
        if !plan.git_config {
            return Ok(access);
        }
        let hosts = setting("GIT_HOSTS")
            .filter(|hosts| !hosts.trim().is_empty())
            .unwrap_or("github.com".into());
        access.hosts = hosts.split_whitespace().map(check_host).collect::<Result<_>>()?;
        for (host, _) in plan.git_scope.iter().filter_map(|remote| remote.split_once('/')) {
            if access.hosts.iter().all(|known| known != host) {
                access.hosts.push(host.into());
            }
        }
        let one_word = |user: &String| !user.contains(char::is_whitespace);
        let user = setting("GIT_USER")
            .or_else(|| configured("github.user").filter(one_word))
            .or_else(|| gh_user(context, &access.hosts[0]).filter(one_word))
            .or_else(|| (!plan.git_scope.is_empty()).then(|| FALLBACK_USER.into()));
        access.user = Some(user.unwrap_or_else(|| {
            let notice = Notice::new(format!(
                "no git user is known, so the token goes with {FALLBACK_USER}"
            ));
            context.warn(notice.action("set BRIG_GIT_USER if the host needs your own"));
            FALLBACK_USER.into()
        }));
        Ok(access)
    }

    /// A notice of how the guest's commits will differ from those that git on the host would make: they are
    /// unsigned, or signed as someone other than their author.
    pub fn signing_notice(&self, plan: &Plan) -> Option<Notice> {
        if let Some(Failure { notice, .. }) =
            plan.unsigned.clone().filter(|_| !plan.command.logs_in)
        {
            let text = format!("commits made in the sandbox are unsigned: {}", notice.text);
            return Some(Notice { text, ..notice });
        }
        let signer = plan.sign.as_ref()?;
        let author = self.identity.as_ref()?.email.as_ref()?;
        (signer.email != *author).then(|| {
            Notice::new(format!("commits by {author} are committed and signed as {}", signer.email))
                .note("the host signs only with the identity in your own git config")
        })
    }

    /// The variables that pass the identity and the user name to the guest.
    pub fn variables(&self) -> Vec<(&'static str, &str)> {
        let (name, email) =
            self.identity.as_ref().map_or((&None, &None), |who| (&who.name, &who.email));
        let all = [
            ("GIT_AUTHOR_NAME", name),
            ("GIT_COMMITTER_NAME", name),
            ("GIT_AUTHOR_EMAIL", email),
            ("GIT_COMMITTER_EMAIL", email),
            ("BRIG_GIT_USER", &self.user),
            ("URUNC_GIT_USER", &self.user),
        ];
        all.into_iter()
            .filter_map(|(variable, value)| Some((variable, value.as_deref()?)))
            .collect()
    }
}

fn check_host(host: &str) -> Result<String> {
    if host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c)) {
        return Ok(host.to_owned());
    }
    Err(Failure::general(format!("BRIG_GIT_HOSTS: {host:?} is not a host name"))
        .action("list names such as github.com, with spaces between"))
}

/// The host's git settings, as the invoking directory sees them.
fn host_config(context: &Context) -> HashMap<String, String> {
    let settings =
        brig_base::git::config(context, ".".as_ref(), r"^(user\.(name|email)|github\.user)$");
    let settings = settings.map_err(|failure| context.warn(failure.notice)).unwrap_or_default();
    settings.into_iter().map(|setting| (setting.key, setting.value)).collect()
}

/// The user that `gh` is logged in as at `host`.
pub(crate) fn gh_user(context: &Context, host: &str) -> Option<String> {
    let directory =
        context.path("GH_CONFIG_DIR").unwrap_or_else(|| context.dirs.home.join(".config/gh"));
    let hosts: serde_json::Value =
        Document::read(&directory.join("hosts.yml")).ok()?.parse().ok()?;
    match &hosts[host]["user"] {
        serde_json::Value::Number(digits) => Some(digits.to_string()),
        user => user.as_str().filter(|user| !user.is_empty()).map(str::to_owned),
    }
}
