//! Decides which accounts a request asks for, and whether it may have them.

use std::sync::Arc;

use brig_protocol::PLACEHOLDER_PREFIX;
use brig_protocol::account::{Account, Usage};
use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use hyper::http::request::Parts;

use crate::target::RequestTarget;
use crate::{inject, rules};

/// What follows a repository's name in the paths of an image registry.
const PARTS_OF_REPOSITORY: [&str; 4] = ["manifests", "blobs", "tags", "referrers"];
const MAX_REPOSITORY: usize = 255;

/// Whether the account is a registry's, which a request gets with no placeholder.
pub fn is_login_of_registry(account: &Account) -> bool {
    matches!(account.usage, Usage::Reads { .. } | Usage::Pulls)
}

/// Whether the placeholder of an account with this usage counts in the header `name`.
pub fn is_header_of(usage: &Usage, name: &HeaderName) -> bool {
    match usage {
        Usage::InPlace { headers } => headers.iter().any(|own| name == own.as_str()),
        Usage::Signature { .. } | Usage::Google => name == AUTHORIZATION,
        _ => false,
    }
}

/// The repository that a path of an image registry is about, if its name is well formed. The name goes into the scope
/// of a token, so it must not be able to add to that.
pub fn repository(path: &str) -> Option<&str> {
    let mut parts = path.strip_prefix("/v2/")?.rsplitn(3, '/').skip(1);
    let name = parts.next().filter(|part| PARTS_OF_REPOSITORY.contains(part)).and(parts.next())?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte));
    (is_plain && name.len() <= MAX_REPOSITORY).then_some(name)
}

/// Those of a server's `accounts` that a request asks for: each whose placeholder it has, or else a registry's login.
pub fn asked_for(accounts: Vec<Arc<Account>>, head: &Parts) -> Vec<Arc<Account>> {
    let (logins, mut keys): (Vec<_>, Vec<_>) =
        accounts.into_iter().partition(|own| is_login_of_registry(own));
    keys.retain(|account| {
        head.headers.iter().any(|(name, value)| {
            is_header_of(&account.usage, name)
                && inject::replaced(value, &account.placeholder, b"").is_some()
        })
    });
    if keys.is_empty() { Vec::from_iter(login_for(logins, head)) } else { keys }
}

/// The login that a request to a registry asks for. A request that may not have it is refused if it has a placeholder,
/// or would change the registry. Any other goes on as it is.
fn login_for(mut logins: Vec<Arc<Account>>, head: &Parts) -> Option<Arc<Account>> {
    let given = head.headers.get(AUTHORIZATION);
    if given.is_some_and(|given| !is_placeholder(given)) {
        return None;
    }
    let depth = |account: &Account| {
        let prefix = match &account.usage {
            Usage::Reads { prefix, .. } => prefix,
            _ => "/v2",
        };
        let rest = head.uri.path().strip_prefix(prefix)?;
        (rest.is_empty() || rest.starts_with('/')).then_some(prefix.len())
    };
    // One server may have several registries, each with a login of its own.
    logins.sort_by_key(|account| std::cmp::Reverse(depth(account)));
    let is_write = ![Method::GET, Method::HEAD].contains(&head.method);
    let is_refused =
        |account: &&Arc<Account>| given.is_some() || is_write && depth(account).is_some();
    let allowed = logins.iter().find(|account| check(account, head).is_ok());
    allowed.or(logins.first().filter(is_refused)).cloned()
}

fn is_placeholder(value: &HeaderValue) -> bool {
    let has_prefix =
        |bytes: &[u8]| memchr::memmem::find(bytes, PLACEHOLDER_PREFIX.as_bytes()).is_some();
    has_prefix(value.as_bytes())
        || inject::basic_login(value.as_bytes())
            .is_some_and(|(user, password)| has_prefix(&user) || has_prefix(&password))
}

/// Checks a request against an account's limits. The error tells the guest what was refused.
pub fn check(account: &Account, head: &Parts) -> Result<(), String> {
    if account.allow.is_empty() {
        return Ok(());
    }
    let target = RequestTarget::for_account(head);
    let is_denied = target.as_ref().is_ok_and(|target| {
        let path = target.path.to_ascii_lowercase();
        account.deny.iter().any(|pattern| rules::covers_path(pattern, path.trim_end_matches('/')))
    });
    let name = account.placeholder.trim_start_matches(PLACEHOLDER_PREFIX);
    match rules::check(name, &account.allow, &target) {
        Ok(()) if !is_denied => Ok(()),
        Err(why) if !is_login_of_registry(account) => Err(why),
        _ => Err(format!(
            "the user's login for {name} only reads its packages. To publish, delete or manage tokens, the user works \
             outside the sandbox"
        )),
    }
}
