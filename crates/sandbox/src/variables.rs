//! The variables that a sandbox's commands get.

use brig_base::secret::Secret;
use brig_base::{Context, Notice};
use brig_plan::Plan;
use brig_plan::credentials::is_plain_setting;
use brig_plan::plan::Variable;

use crate::credentials::Credentials;
use crate::credentials::exposed::MIN_PART;
use crate::git_access::GitAccess;
use crate::host_config::additions;

/// The variables that every command in the sandbox gets. If two have the same name, the later one counts.
pub fn of_sandbox(
    context: &Context,
    plan: &Plan,
    credentials: &Credentials,
    git: &GitAccess,
) -> Vec<(String, Secret)> {
    let plain = |(name, value): (&str, &str)| (name.to_owned(), Secret::new(value));
    let prompt = context.var("GIT_TERMINAL_PROMPT").unwrap_or("0".into());
    let mut env = vec![plain(("HOME", &plan.home.guest))];
    let profile = &plan.profile;
    let trusting = profile.trust_env.iter().filter(|_| plan.trust_workspace);
    let on_host = profile.host_image_env.iter().filter(|_| plan.has_host_agent);
    let of_network = additions::agent_settings(plan).flat_map(|settings| &settings.env);
    env.extend(trusting.chain(on_host).chain(of_network).map(|(name, value)| plain((name, value))));
    // `gh` reports its use to a host of its own, about which the user would be asked.
    env.extend(plan.asks().then(|| plain(("GH_TELEMETRY", "false"))));
    let of_accounts = plan.accounts().into_iter().rev().flat_map(|own| &own.variables);
    env.extend(of_accounts.map(|(name, value)| plain((name, value))));
    env.extend(credentials.variables.iter().cloned());
    let of_target = plan.target.iter().flat_map(|target| &target.env);
    env.extend(of_target.map(|(name, value)| plain((name, value))));
    env.push(plain(("GIT_TERMINAL_PROMPT", &prompt)));
    env.extend(git.variables().into_iter().map(plain));
    if let Some(signer) = &plan.sign {
        env.extend(
            [("GIT_COMMITTER_NAME", &*signer.name), ("GIT_COMMITTER_EMAIL", &signer.email)]
                .map(plain),
        );
    }
    env
}

/// The variables of a target's set-up and services, which get no credential.
pub fn of_target(plan: &Plan) -> Vec<(String, String)> {
    let bindings = plan.profile.env.iter().filter(|_| plan.profile.is_from_repository());
    let of_profile =
        bindings.filter_map(|binding| Some((binding.name.clone(), binding.value.clone()?)));
    let own = plan.target.iter().flat_map(|target| target.env.clone());
    let of_registries = plan.registries.variables.clone();
    [("HOME".into(), plan.home.guest.clone())]
        .into_iter()
        .chain(of_registries)
        .chain(of_profile)
        .chain(own)
        .collect()
}

/// The variables of `--env` and `--env-file`. They are for one command, and so are never passed to a boot.
pub fn of_command(context: &Context, plan: &Plan) -> Vec<(String, Secret)> {
    let mut env = Vec::new();
    for Variable { name, value, is_typed } in &plan.variables {
        match value {
            // The guest has its placeholder.
            _ if !plan.env.contains(name)
                && !is_typed
                && plan.provider.variables.contains_key(name) => {}
            _ if !plan.env.contains(name) => context.warn(
                Notice::new(format!(
                    "not passing {name}: it is on the agent's denylist, as it would be billed"
                ))
                .action("BRIG_ALLOW_DENIED=1 passes it"),
            ),
            Some(value) => env.push((name.clone(), value.clone())),
            None => context.warn(Notice::new(format!("not passing {name}: it is not set here"))),
        }
    }
    env
}

/// The variables of `env` that may be secret. A short value that was typed on the command line is taken to be
/// a setting, such as `CI=true`.
pub fn secret<'a>(plan: &Plan, env: &'a [(String, Secret)]) -> Vec<&'a (String, Secret)> {
    let is_typed =
        |name: &String| plan.variables.iter().any(|own| own.name == *name && own.is_typed);
    let is_setting = |(name, value): &&(String, Secret)| {
        is_typed(name) && value.expose().len() < MIN_PART || is_plain_setting(name, value)
    };
    env.iter().filter(|own| !is_setting(own)).collect()
}
