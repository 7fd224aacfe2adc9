//! A policy document, in both of its shapes.

use std::collections::BTreeMap;
use std::fmt;

use brig_base::json::{API_VERSION, is_default};
use brig_base::words;
use brig_egress::Pattern;
use brig_egress::address::network;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::ATTACHMENTS;
use crate::document::values::blank_as_absent;
use crate::document::{Document, Invalid, Named, Outline, Problem, invalid, require};
use crate::reference;

words!(
    /// What a policy does with a destination that no rule covers. The stricter variant is the greater.
    Verdict { Allow = "allow", Deny = "deny" }
);

keys_in_any_case!(Policy, Egress, Rule, Resource, Metadata, Spec, InlinePolicy);
schema_of_words!(Verdict);

/// An egress policy. A document of either shape is loaded into this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct Policy {
    pub api_version: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub desc: Option<String>,
    pub egress: Egress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub struct Egress {
    pub default: Verdict,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Vec<Rule>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deny: Vec<Rule>,
}

/// One rule, which has exactly one of `host` and `cidr`. Rules sort by host, so address rules come first.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(remote = "Self", default)]
#[schemars(!remote, deny_unknown_fields)]
pub struct Rule {
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub cidr: Option<String>,
    /// The one port that the rule is for. Without it, the rule is for all.
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<u16>,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.host.as_ref().or(self.cidr.as_ref()).map_or("", String::as_str);
        match hosts.parse::<Pattern>().ok().filter(|_| self.port.is_some()) {
            Some(pattern) => pattern.on_port(self.port).fmt(f),
            None => f.write_str(hosts),
        }
    }
}

/// A policy in its second shape, with `metadata` and `spec`. Its `kind` key tells it from the flat shape.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
struct Resource {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default)]
#[schemars(!remote, deny_unknown_fields)]
struct Metadata {
    name: String,
    #[serde(deserialize_with = "blank_as_absent")]
    description: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default)]
#[schemars(!remote, deny_unknown_fields)]
struct Spec {
    egress: Option<Egress>,
    #[serde(skip_serializing)]
    #[schemars(skip)]
    routes: Option<IgnoredAny>,
}

/// A policy inside a Brigfile, in either shape. Its alias names it.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
#[schemars(!remote, !default, deny_unknown_fields)]
pub(crate) struct InlinePolicy {
    api_version: Option<String>,
    name: Option<String>,
    desc: Option<String>,
    egress: Option<Egress>,
    kind: Option<String>,
    metadata: Option<Metadata>,
    spec: Option<Spec>,
}

impl InlinePolicy {
    pub fn into_policy(self, alias: &str) -> Result<Policy, Invalid> {
        let api_version = self.api_version.unwrap_or(API_VERSION.into());
        let name = alias.into();
        match (self.egress, self.kind, self.spec) {
            (Some(egress), None, None) => {
                Policy { api_version, name, desc: self.desc, egress }.check("", "")
            }
            (None, Some(kind), Some(spec)) => {
                let metadata = Metadata { name, ..self.metadata.unwrap_or_default() };
                Resource { api_version, kind, metadata, spec }
                    .flatten()?
                    .check("metadata.", "spec.")
            }
            _ => Err(invalid("", "a policy has egress, or else kind and spec")),
        }
    }
}

impl Named for Policy {
    const NOUN: &str = "policy";

    fn load(document: &Document) -> Result<Policy, Problem> {
        let checked = if document.parse::<Outline>()?.has("kind") {
            document
                .parse::<Resource>()?
                .flatten()
                .and_then(|policy| policy.check("metadata.", "spec."))
        } else {
            document.parse::<Policy>()?.check("", "")
        };
        checked.map_err(|invalid| document.explain(invalid))
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Resource {
    fn flatten(self) -> Result<Policy, Invalid> {
        require(self.kind.eq_ignore_ascii_case("Policy"), "kind", "kind must be Policy")?;
        let cause =
            "spec.routes configures a credential broker, which brig does not have; remove it";
        require(self.spec.routes.is_none(), "spec.routes", cause)?;
        let egress = self.spec.egress.ok_or_else(|| invalid("spec", "spec.egress is required"))?;
        let Metadata { name, description: desc, .. } = self.metadata;
        Ok(Policy { api_version: self.api_version, name, desc, egress })
    }
}

impl Policy {
    pub fn check_name(name: &str) -> Result<(), String> {
        if name == ATTACHMENTS {
            return Err(format!("the name {name} is kept for the file that binds policies"));
        }
        reference::check_name(name)
    }

    fn check(mut self, metadata: &str, spec: &str) -> Result<Policy, Invalid> {
        require(
            self.api_version == API_VERSION,
            "apiVersion",
            format!("apiVersion must be {API_VERSION}"),
        )?;
        Policy::check_name(&self.name)
            .map_err(|cause| invalid(&format!("{metadata}name"), cause))?;
        self.desc = self.desc.map(|desc| desc.trim_end().to_owned());
        let one_line = self.desc.as_ref().is_none_or(|desc| !desc.contains('\n'));
        require(one_line, &format!("{metadata}desc"), "the description must be one line")?;
        for (list, rules) in [("allow", &self.egress.allow), ("deny", &self.egress.deny)] {
            for (index, rule) in rules.iter().enumerate() {
                rule.check()
                    .map_err(|cause| invalid(&format!("{spec}egress.{list}.{index}"), cause))?;
            }
        }
        Ok(self)
    }
}

impl Rule {
    /// Makes a rule from a host name, a glob, an address or a CIDR, with or without `:port`, as the user typed it.
    pub fn for_target(text: &str) -> Result<Rule, String> {
        let pattern: Pattern = text.parse()?;
        let text = &pattern.on_port(None).to_string();
        let cidr = network(text).map(|network| network.to_string());
        let rule = Rule {
            host: cidr.is_none().then(|| text.to_ascii_lowercase()),
            cidr,
            port: pattern.port(),
        };
        rule.check()?;
        rule.why_never_matches().map_or(Ok(rule), Err)
    }

    /// Why a rule can never match. The Go brig takes such a rule, so it loads, but it is always a
    /// mistake.
    pub fn why_never_matches(&self) -> Option<String> {
        let host = self.host.as_ref().filter(|host| {
            let host = &host
                .parse::<Pattern>()
                .map_or(host.to_string(), |own| own.on_port(None).to_string());
            host.is_empty() || host.contains([':', '/']) && network(host).is_none()
        })?;
        Some(format!(
            "the host {host:?} matches nothing: a rule takes a name, with no scheme or path"
        ))
    }

    fn check(&self) -> Result<(), String> {
        match (&self.host, &self.cidr) {
            (Some(host), None) if host.contains(|c: char| c.is_whitespace() || c.is_control()) => {
                Err(format!("the host {host:?} has a space or a control character"))
            }
            _ if self.port == Some(0) => Err("0 is not a port from 1 to 65535".into()),
            (Some(host), None) => match host.parse::<Pattern>()?.port().and(self.port) {
                Some(_) => {
                    Err(format!("the host {host:?} has a port, and so has its rule; give one"))
                }
                None => Ok(()),
            },
            (None, Some(cidr)) => cidr.parse::<ipnet::IpNet>().map(drop).map_err(|_| {
                format!("{cidr:?} is not an address with a prefix, such as 10.0.0.0/8")
            }),
            _ => Err("a rule takes exactly one of host and cidr".into()),
        }
    }
}
