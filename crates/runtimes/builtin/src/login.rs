//! The command line's side of a login that sandboxes share: giving it to one, withdrawing it, and capturing a new one.

use brig_base::secret::Secret;
use brig_base::{Failure, Result};
use brig_config::profile::{Login, Profile};
use brig_protocol::login::Tokens;
use brig_protocol::{LoginFile, PLACEHOLDER_PREFIX};
use brig_proxy::Endpoint;
use brig_runtime::logins::{Logins, Outcome};
use brig_runtime::network::Grant;
use brig_secrets::STORE_VARIABLES;

use crate::builtin::Builtin;
use crate::network;
use crate::request::{LoginChange, LoginSource, Request};

impl Logins for Builtin {
    fn give(
        &self,
        sandbox: &str,
        profile: &Profile,
        store: &str,
        [access, refresh]: [Secret; 2],
        file: String,
    ) -> Result<Outcome> {
        let login = login_of(profile)?;
        if !self.booted(sandbox)?.takes_logins {
            return Ok(Outcome::NeedsRestart);
        }
        let mut variables = self.context.variables();
        variables.retain(|(name, _)| STORE_VARIABLES.iter().any(|wanted| name == wanted));
        let source = LoginSource {
            secret: login.secret.clone(),
            agent: profile.catalog_name().into(),
            store: store.into(),
            variables,
        };
        let file = LoginFile { content: Some(file), ..login_file(profile, login) };
        self.change_login(
            sandbox,
            LoginChange::Give(endpoint(login, access, Some(refresh))?, source, file),
        )
    }

    fn withdraw(&self, sandbox: &str, profile: Option<&Profile>, store: &str) -> Result<Outcome> {
        let file = profile.and_then(|profile| Some(login_file(profile, profile.login.as_ref()?)));
        self.change_login(sandbox, LoginChange::Withdraw { store: store.into(), file })
    }

    fn capture(&self, sandbox: &str, profile: &Profile) -> Result<Option<Tokens>> {
        let endpoint =
            Endpoint { captures: true, ..endpoint(login_of(profile)?, Secret::new([]), None)? };
        self.client(sandbox).change(&Request::CaptureLogin(endpoint.into()), "take the login")
    }
}

impl Builtin {
    fn change_login(&self, sandbox: &str, change: LoginChange) -> Result<Outcome> {
        self.client(sandbox).change(&Request::Login(change.into()), "change the sandbox's login")
    }
}

fn login_of(profile: &Profile) -> Result<&Login> {
    profile.login.as_ref().ok_or_else(|| Failure::general(format!("{} has no login", profile.name)))
}

fn placeholder(login: &Login) -> String {
    format!("{PLACEHOLDER_PREFIX}{}", login.secret)
}

fn login_file(profile: &Profile, login: &Login) -> LoginFile {
    LoginFile {
        path: profile.guest_path(&login.file),
        placeholder: placeholder(login),
        content: None,
    }
}

fn endpoint(login: &Login, value: Secret, refresh: Option<Secret>) -> Result<Endpoint> {
    let (host, path) =
        login.token_endpoint().ok_or_else(|| Failure::general("the login has no tokenUrl"))?;
    let grant = network::grant(&Grant {
        placeholder: placeholder(login),
        value,
        refresh,
        proxy: login.proxy.clone(),
    });
    Ok(Endpoint { host: host.to_string(), path: path.into(), grant, captures: false })
}
