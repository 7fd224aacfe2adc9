//! The user's AWS credentials. Plain keys are read here; SSO and roles are left to their own `aws`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use brig_base::{Context, Failure, Result};
use brig_protocol::Sensitive;
use brig_protocol::account::Issued;
use serde_json::Value;

use super::{LIFETIME, command, renewal_time, unusable};
use crate::reading;

/// The keys of a profile by which AWS's tools pass over its plain keys.
const OF_OTHER_KINDS: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];

/// The keys of a profile, from both of AWS's files.
pub fn profile(context: &Context, name: Option<&str>) -> Result<BTreeMap<String, String>> {
    let name = name.unwrap_or("default");
    let mut keys = BTreeMap::new();
    for (variable, file) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let named = context.var(variable).map(|path| context.cwd.join(context.expand_home(&path)));
        let path = named.unwrap_or_else(|| context.dirs.home.join(".aws").join(file));
        let text = reading::users_text(context, &path).map_err(|why| unusable(&path, why))?;
        let sections =
            reading::ini(&text.unwrap_or_default(), false).map_err(|why| unusable(&path, why))?;
        let is_own =
            |section: &str| section.strip_prefix("profile ").unwrap_or(section).trim() == name;
        let own =
            sections.into_iter().filter(|(section, _)| is_own(section)).flat_map(|(_, keys)| keys);
        keys.extend(own.map(|(key, value)| (key.to_ascii_lowercase(), before_comment(&value))));
    }
    Ok(keys)
}

/// A value as AWS's JavaScript SDK reads it, for which a `#` or `;` after a space begins a comment.
fn before_comment(value: &str) -> String {
    let starts = [" #", " ;", "\t#", "\t;"].into_iter().filter_map(|sign| value.find(sign));
    value[..starts.min().unwrap_or(value.len())].trim_end().into()
}

/// The credentials that `export` prints, or those of the profile `name`. With neither, the variables' come first.
pub fn issue(context: &Context, name: Option<&str>, export: Option<&str>) -> Result<Issued> {
    let printed_by = |words: &[String]| from_json(&command::output(context, words)?);
    if let Some(script) = export {
        return printed_by(&command::in_shell(script));
    }
    let of_variables = plain(|key| context.var(&key.to_ascii_uppercase()));
    if let Some(issued) = of_variables.clone().filter(|_| name.is_none()) {
        return Ok(issued);
    }
    let keys = profile(context, name)?;
    if !OF_OTHER_KINDS.iter().any(|key| keys.contains_key(*key)) {
        if let Some(issued) = plain(|key| keys.get(key).cloned()) {
            return Ok(issued);
        } else if let Some(script) = keys.get("credential_process") {
            return printed_by(&command::in_shell(script));
        } else if let Some(issued) = of_variables {
            return Ok(issued);
        }
    }
    let option = String::from_iter(name.map(|name| format!(" --profile={name}")));
    let words = ["aws", "configure", "export-credentials", "--format=process"].map(String::from);
    printed_by(&Vec::from_iter(words.into_iter().chain(name.map(|_| option.trim().into())))).map_err(|mut failure| {
        failure.notice.text = format!(
            "no AWS credentials: {}. On the host, run `aws sso login{option}`, with version 2 of the AWS CLI",
            failure.notice.text
        );
        failure
    })
}

/// Plain keys. They are read again after a while, since tools such as `saml2aws` replace them.
fn plain(value: impl Fn(&str) -> Option<String>) -> Option<Issued> {
    let session = value("aws_session_token").map(|token| Sensitive(token.into()));
    Some(Issued {
        aws: Some((value("aws_access_key_id")?, session)),
        expires: Some(SystemTime::now() + LIFETIME),
        ..Issued::lasting(value("aws_secret_access_key")?)
    })
}

/// Reads credentials as a `credential_process` prints them, or as STS does.
fn from_json(printed: &str) -> Result<Issued> {
    let document: Value = serde_json::from_str(printed).unwrap_or_default();
    let fields = document.get("Credentials").unwrap_or(&document);
    let field = |key: &str| {
        let name = match key {
            "aws_access_key_id" => "AccessKeyId",
            "aws_secret_access_key" => "SecretAccessKey",
            _ => "SessionToken",
        };
        fields[name].as_str().map(String::from)
    };
    let issued = plain(field)
        .ok_or_else(|| Failure::general("the helper printed no AWS credentials in JSON"))?;
    let end = fields["Expiration"].as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    let left =
        end.map(|end| end.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default());
    Ok(Issued { expires: left.map(renewal_time).or(issued.expires), ..issued })
}
