//! The variables of `--env` and `--env-file`, and those whose names a project session remembers.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use brig_accounts::dotenv;
use brig_base::failure::Kind;
use brig_base::paths::follow;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_config::settings::NONE;

use crate::plan::Variable;
use crate::request::Request;

/// The names that a project session remembers after this command: the `earlier` ones, and each that is given with no
/// value. A name with a value is not kept, since the user's own value may be another, such as that of production.
pub(crate) fn names_to_keep(earlier: &[String], request: &Request) -> Vec<String> {
    let mut names = earlier.to_vec();
    for (name, _) in request.env.iter().filter(|(_, value)| value.is_none()) {
        match name == NONE {
            true => names.clear(),
            false => names.extend((!names.contains(name)).then(|| name.clone())),
        }
    }
    names
}

/// The variables of one command, the one that wins last.
pub(crate) fn resolve(
    context: &Context,
    remembered: &[String],
    request: &Request,
    is_builtin: bool,
) -> Result<Vec<Variable>> {
    let own = |name: &String| Variable {
        name: name.clone(),
        value: context.raw(name).map(|value| Secret::new(value.as_bytes())),
        is_typed: false,
    };
    let is_given = |name: &&String| request.env.iter().any(|(given, _)| given == *name);
    let mut all = Vec::from_iter(
        remembered.iter().filter(|name| !is_given(name)).map(own).filter(|own| own.value.is_some()),
    );
    for path in &request.env_files {
        let pairs = read(context, &context.cwd.join(path), is_builtin)
            .or_cannot(format_args!("read {}", path.display()))?;
        all.extend(pairs.into_iter().map(|(name, value)| Variable {
            name,
            value: Some(Secret::new(value)),
            is_typed: false,
        }));
    }
    for (name, value) in &request.env {
        all.extend(match value {
            Some(value) => Some(Variable {
                name: name.clone(),
                value: Some(Secret::new(&**value)),
                is_typed: true,
            }),
            None => (name != NONE).then(|| own(name)),
        });
    }
    Ok(all)
}

fn read(context: &Context, path: &Path, is_builtin: bool) -> Result<Vec<(String, String)>> {
    // A guest could make the file a link to any other of the user's.
    let mut is_planted = false;
    let real = follow(path, &mut |link, _| is_planted |= context.guests_changed(link))
        .or_cannot("find it")?;
    if is_planted {
        let failure = Failure::general("a sandbox could have made a link on the way to it");
        return Err(failure.action(format!("if you mean {}, name that", real.display())));
    } else if context.guest_writes(&real) && !is_builtin {
        // Another runtime's own program gets the variables, and would obey one such as LD_PRELOAD.
        let failure = Failure::new(
            Kind::Unenforceable,
            "a sandbox can write it, and this runtime would take its variables for itself",
        );
        return Err(
            failure.action("keep the file outside the project, or run with BRIG_RUNTIME=builtin")
        );
    } else if context.guest_writes(&real) && !real.is_file() {
        return Err(Failure::general("it is not a regular file"));
    }
    let pairs = dotenv::parse(&files::read_user_text(path).or_cannot("open it")?)
        .map_err(Failure::general)?;
    match pairs.iter().find(|(_, value)| value.contains('\0')) {
        Some((name, _)) => Err(Failure::general(format!("the value of {name} has a NUL byte"))),
        None => Ok(pairs),
    }
}
