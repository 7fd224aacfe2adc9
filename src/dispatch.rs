//! The function that carries out each verb of the grammar's table.

use brig_base::{Context, Result};

use crate::completion;
use crate::grammar::{Line, Verb};
use crate::verbs::*;

/// A function that carries out a verb. Unless the verb fails, it returns brig's exit code.
pub type Handler = fn(&Context, &Line) -> Result<u8>;

pub fn handler(verb: &Verb) -> Handler {
    match verb.name {
        "run" => run::run,
        "sh" => run::sh,
        "attach" => held::attach,
        "wait" => held::wait,
        "report" => report::run,
        "cp" => cp::run,
        "ssh-config" => ssh::config,
        "ssh-proxy" => ssh::proxy,
        "info" | "env" => info::run,
        "stop" => stop::run,
        "rm" => rm::run,
        "ls" => ls::run,
        "logs" => logs::run,
        "plan" => plan::run,
        "diff" => review::diff,
        "apply" => review::apply,
        "discard" => review::discard,
        "sync" => review::sync,
        "undo" => undo::run,
        "checkpoint create" => checkpoint::create,
        "checkpoint ls" => checkpoint::ls,
        "checkpoint rm" => checkpoint::rm,
        "checkpoint restore" => checkpoint::restore,
        "fork" => checkpoint::fork,
        "batch run" => batch::run,
        "batch status" => batch::status,
        "batch ls" => batch::ls,
        "batch stop" => batch::stop,
        "batch rm" => batch::rm,
        "exec" => run::exec,
        "create" => run::create,
        "reset" => rm::all,
        "network ls" => network::ls,
        "network publish" => network::publish,
        "network unpublish" => network::unpublish,
        "network allow" => network::allow,
        "network deny" => network::deny,
        "network forget" => network::forget,
        "network rules" => network::rules,
        "network log" => network::log,
        "init" => init::run,
        "target ls" => brigfile::targets,
        "config" => brigfile::config,
        "config set" => config::set,
        "config unset" => config::unset,
        "config edit" => config::edit,
        "agent ls" => agent::ls,
        "agent show" => agent::export,
        "agent new" => agent::new,
        "agent edit" => agent::edit,
        "agent rm" => agent::rm,
        "agent import" => agent::import,
        "agent export" => agent::export,
        "policy ls" => policy::ls,
        "policy create" => policy::create,
        "policy edit" => policy::edit,
        "policy allow" => policy::allow,
        "policy show" => policy::show,
        "policy rm" => policy::rm,
        "policy attach" => policy::attach,
        "policy detach" => policy::detach,
        "policy check" => policy::check,
        "login" => login::login,
        "logout" => login::logout,
        "secret create" => secret::create,
        "secret update" => secret::update,
        "secret read" => secret::read,
        "secret delete" => secret::delete,
        "secret ls" => secret::ls,
        "secret import" => secret::import,
        "image ls" => image::ls,
        "image pull" => image::pull,
        "image save" => image::save,
        "image rm" => image::rm,
        "image prune" => image::prune,
        "kernel update" => kernel::update,
        "doctor" => doctor::run,
        "version" => version::run,
        "completion" => completion::script,
        "telemetry status" => telemetry::status,
        "telemetry on" => telemetry::on,
        "telemetry off" => telemetry::off,
        "help" => help::run,
        other => unreachable!("the verb {other} has no handler"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grammar::table;

    #[test]
    fn every_verb_has_a_handler() {
        assert!(table::verbs().map(handler).collect::<Vec<_>>().len() > 40);
    }
}
