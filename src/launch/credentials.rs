//! Opens the credentials of one command. They are read anew each time, so rotation needs no restart.

use brig_plan::credentials::{Credential, Delivery, State, Stored, Value};
use brig_plan::failure::Kind;
use brig_plan::secret::Secret;
use brig_plan::{Context, Failure, Notice, Plan, Result};
use brig_runtime::SecretFile;
use serde::Serialize;

#[derive(Default)]
pub struct Delivered {
    pub variables: Vec<(String, Secret)>,
    pub files: Vec<SecretFile>,
    /// Variables in binding order, then files under their secret's name.
    pub names: Vec<Named>,
    /// In the order of delivery.
    pub credentials: Vec<Credential>,
}

#[derive(Serialize)]
pub struct Named {
    pub name: String,
    pub source: &'static str,
}

impl Delivered {
    pub fn open(context: &Context, plan: &Plan) -> Result<Delivered> {
        let mut delivered = Delivered::default();
        let mut missing = Vec::new();
        for traced in
            plan.bindings.trace(context, &plan.profile, &mut |_| Stored::<Secret>::Missing)
        {
            let credential = traced.credential;
            match traced.value {
                Some(Value::Plain(value) | Value::Stored(value))
                    if credential.delivery == Delivery::Env =>
                {
                    delivered
                        .names
                        .push(Named { name: credential.name.clone(), source: "environment" });
                    delivered.variables.push((credential.name.clone(), value));
                }
                _ if credential.state == State::Withheld => {
                    let reason = credential.reason.as_deref().unwrap_or_default();
                    context
                        .warn(Notice::new(format!("not forwarding {}: {reason}", credential.name)));
                }
                _ => missing.extend(credential.secret.clone().filter(|_| credential.required)),
            }
            delivered.credentials.push(credential);
        }
        if missing.is_empty() {
            return Ok(delivered);
        }
        Err(Failure::new(
            Kind::Secret,
            format!("there is no secret store to read {} from", missing.join(", ")),
        ))
    }
}
