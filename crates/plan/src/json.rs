//! A plan as JSON. The plan's digest is computed from this text, so the keys must keep their order.
//!
//! "The reference" is the Go brig, whose keys come first.

use brig_base::digest::Digest;
use brig_base::json;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::Plan;

/// The settings that the reference's own keys show.
const IN_REFERENCE: [&str; 6] = ["image", "mem", "cpus", "network", "publish", "skills"];
/// The order of the keys that brig adds to the reference's. A key that is not here follows them all.
const ORDER: [&str; 25] = [
    "hostPorts",
    "agentMounts",
    "proxySecrets",
    "review",
    "hide",
    "mounts",
    "gitDirectory",
    "docker",
    "samePath",
    "hostTools",
    "hostConfig",
    "guestDirs",
    "snapshot",
    "env",
    "idleStop",
    "gitScope",
    "browser",
    "sign",
    "login",
    "clipboard",
    "autoPublish",
    "target",
    "history",
    "protect",
    "liveDirs",
];

type Fields = Map<String, Value>;

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.fields().serialize(to)
    }
}

impl Plan {
    /// The plan as a JSON object, with every key in its order.
    pub fn fields(&self) -> Fields {
        let mut fields = self.reference_fields();
        let mut added = self.setting_fields();
        let stores = Vec::from_iter(self.dependencies.shared_stores());
        set_all(
            &mut added,
            [
                ("agentMounts", unless_empty(&self.agent_mounts.shares)),
                ("gitDirectory", json!(self.git_directory)),
                ("env", unless_empty(&self.env)),
                ("login", json!(self.login)),
                ("target", json!(self.target)),
                ("stores", unless_empty(&stores)),
                ("providers", unless_empty(&self.provider.servers)),
                ("registries", unless_empty(&self.registries.servers)),
            ],
        );
        let mut added = Vec::from_iter(added);
        added.sort_by_key(|(key, _)| {
            ORDER.iter().position(|known| known == key).unwrap_or(ORDER.len())
        });
        fields.extend(added);
        fields.insert("digest".into(), json!(self.digest));
        fields
    }

    /// The JSON fields of the settings that are in use and that the Go brig lacks. Some, such as `mounts`, show what
    /// the setting leads to on this host.
    pub fn setting_fields(&self) -> Fields {
        let added = self.settings.in_use().filter(|setting| !IN_REFERENCE.contains(&setting.key()));
        let mut fields = Fields::from_iter(
            added.map(|setting| (setting.key().into(), setting.value(&self.settings))),
        );
        set_all(
            &mut fields,
            [
                ("mounts", unless_empty(&self.mounts)),
                ("hostTools", json!(self.host_tools)),
                ("hostConfig", json!(self.host_config)),
                ("gitScope", unless_empty(&self.git_scope)),
                ("sign", json!(self.sign)),
            ],
        );
        fields
    }

    fn reference_fields(&self) -> Fields {
        let mut fields = Fields::new();
        set_all(
            &mut fields,
            [
                ("session", json!(self.session)),
                ("profile", json!(self.profile.declared_name())),
                ("sandbox", json!(self.sandbox)),
                (
                    "refused",
                    json!(
                        self.refused.as_ref().map(|failure| json!({"reason": failure.to_string()}))
                    ),
                ),
                ("runtime", json!(self.runtime)),
                ("isolation", json!(self.isolation)),
                ("home", json!(self.home)),
                ("project", json!(self.project)),
                ("projectRefused", json!(self.project_refused)),
                ("skills", json!(self.skills)),
                ("image", json!(self.image)),
                ("verify", json!(self.verify)),
                ("network", json!(self.network)),
                ("posture", json!(self.posture_word)),
                ("ports", json!(self.settings.publish)),
                ("policies", json!(self.filter.policies)),
                ("noPolicy", json!(!self.filter.is_bound())),
                ("egress", json!(self.egress)),
                ("credentials", json!(self.credentials)),
                ("argvExposed", unless_empty(&self.argv_exposed)),
                ("limits", json!(self.limits())),
            ],
        );
        fields
    }

    /// Computes the plan's digest, and returns the plan with it.
    pub(crate) fn sealed(mut self) -> Plan {
        self.digest.clear();
        self.digest = Digest::of(json::compact(&self)).to_string();
        self
    }
}

/// Gives each key its value. One whose value is null is left out.
fn set_all<const N: usize>(fields: &mut Fields, values: [(&str, Value); N]) {
    for (key, value) in values {
        match value {
            Value::Null => fields.shift_remove(key),
            value => fields.insert(key.into(), value),
        };
    }
}

fn unless_empty<T: Serialize>(items: &[T]) -> Value {
    json!((!items.is_empty()).then_some(items))
}
