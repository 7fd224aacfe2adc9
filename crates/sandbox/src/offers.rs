//! What a project session's first run offers to take from the host: the login of `gh`, and direnv's variables.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use brig_base::paths::real_prefix;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::text::printable;
use brig_base::{Context, Notice, Result, tool};
use brig_plan::Plan;
use brig_plan::credentials::{State, is_structural};
use brig_plan::git_scope::{STORED_TOKEN, TOKEN};
use brig_secrets::{Item, Provenance};
use brig_state::consents::Consents;
use serde::Deserialize;

use crate::git_access::gh_user;
use crate::resolve::Resolved;

const GITHUB: &str = "github.com";
const CONSENT: &str = "store the login of gh";
/// How long `gh` may take: long enough to unlock a keyring.
const GH_TIMEOUT: Duration = Duration::from_secs(60);
/// The most that direnv's record of its changes is unpacked to.
const MAX_DIFF: u64 = 4 << 20;

/// Offers to store the token that `gh` has on the host, if the project is on GitHub and the sandbox would have none.
/// Returns whether it was stored.
pub(crate) fn github_login(
    context: &Context,
    resolved: &Resolved,
    progress: &dyn Progress,
) -> Result<bool> {
    let plan = &resolved.plan;
    let lacks_token = plan.credentials.iter().any(|own| {
        own.name == TOKEN
            && own.state == State::Unresolved
            && own.secret.as_deref() == Some(STORED_TOKEN)
    });
    let remotes = plan.record.git_remotes.iter().flatten();
    let scope = Vec::from_iter(
        remotes.filter(|remote| remote.split('/').next() == Some(GITHUB)).map(String::as_str),
    );
    let Some(project) =
        plan.record.project_id.as_ref().filter(|_| lacks_token && !scope.is_empty())
    else {
        return Ok(false);
    };
    let (Some(user), Some(gh), Ok(Some(store))) =
        (gh_user(context, GITHUB), context.which("gh"), resolved.vault.store())
    else {
        return Ok(false);
    };
    if Consents::load(context, project)?.get(CONSENT).is_some() {
        return Ok(false);
    }
    let question = format!(
        "`gh` is logged in as {user}. Store its token, so that sandboxes can fetch, push new branches and open pull \
         requests for their own project, here {}?",
        scope.join(", ")
    );
    match progress.confirm(&question) {
        Some(true) => {}
        Some(false) => return Consents::set(context, project, CONSENT, false).map(|()| false),
        None => {
            let notice = Notice::new("the sandbox has no GitHub token, though `gh` has one here");
            context.warn(
                notice.action(format!(
                    "to store it: gh auth token | brig secret create {STORED_TOKEN}"
                )),
            );
            return Ok(false);
        }
    }
    let mut command = Command::new(gh);
    command
        .args(["auth", "token", "--hostname", GITHUB])
        .current_dir("/")
        .env("PATH", context.safe_path());
    let token = tool::run(&mut command, "gh auth token", b"", GH_TIMEOUT)?;
    let _lock = resolved.vault.lock()?;
    let item =
        Item { value: Secret::new(token.trim()), provenance: Provenance::new("command", None) };
    store.write(STORED_TOKEN, &item).map(|()| true)
}

/// Offers the variables that direnv has loaded for the plan's project. Returns their names if the user takes them.
pub(crate) fn direnv(
    context: &Context,
    plan: &Plan,
    progress: &dyn Progress,
) -> Option<Vec<String>> {
    let root = plan.record.project_root.as_ref()?;
    let loaded = real_prefix(Path::new(context.var("DIRENV_DIR")?.strip_prefix('-')?));
    let mut names = loaded_names(&context.var("DIRENV_DIFF")?)
        .filter(|_| root.starts_with(&loaded) || loaded.starts_with(root))?;
    let is_given = |name: &String| {
        plan.accounts().iter().any(|own| {
            own.takes_variable(name) || context.var(name).is_some_and(|value| own.holds(&value))
        }) || plan.credentials.iter().any(|own| own.name == *name)
            || plan.env.contains(name)
            || plan.profile.deny.contains(name)
    };
    names.retain(|name| {
        !name.starts_with("DIRENV_")
            && !is_structural(name)
            && context.raw(name).is_some()
            && !is_given(name)
    });
    let list = printable(&names.join(", "));
    let text = (!names.is_empty()).then(|| format!("direnv has loaded {list}"))?;
    match progress.confirm(&format!("{text}. Pass them to the sandbox, which can read them?")) {
        Some(is_yes) => is_yes.then_some(names),
        None => {
            context.warn(
                Notice::new(format!("{text}, which the sandbox does not get"))
                    .action("`--env NAME` passes one from now on"),
            );
            None
        }
    }
}

/// The names in `DIRENV_DIFF`, which is JSON under zlib and base64.
fn loaded_names(diff: &str) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct Diff {
        #[serde(rename = "n")]
        new: BTreeMap<String, serde::de::IgnoredAny>,
    }
    let packed = URL_SAFE.decode(diff.trim()).ok()?;
    let diff: Diff =
        serde_json::from_reader(flate2::read::ZlibDecoder::new(&packed[..]).take(MAX_DIFF)).ok()?;
    Some(diff.new.into_keys().collect())
}
