//! Providers whose credentials are a cloud's. The host obtains those, and the guest gets what stands for them.

use brig_base::{Context, Failure, Result};
use brig_config::profile::{Cloud, Provider};
use brig_protocol::account::{GOOGLE_TOKEN_URL, Usage};
use serde_json::json;

use super::Finder;
use super::keys::Secret;
use super::settings::{ENV, Settings};
use crate::sources::{aws, google};
use crate::{GuestFile, Source};

/// The variable that AWS's libraries take a bearer token for Bedrock from. The proxy signs in its place.
const BEARER_VARIABLE: &str = "AWS_BEARER_TOKEN_BEDROCK";
/// The name of the settings file that holds an agent's own login with Google.
const LOGIN: &str = "login";

fn aws_profile(settings: &Settings<'_>, provider: &Provider) -> Option<String> {
    settings.first(&provider.profile).or_else(|| Some(settings.text_at("env.AWS_PROFILE")?.1))
}

/// Works out `${region}` for a provider. For AWS, its templates may use `${aws.region}`, which is the profile's.
pub(super) fn set_region(
    context: &Context,
    settings: &mut Settings<'_>,
    provider: &Provider,
) -> Result<()> {
    if provider.cloud == Some(Cloud::Aws) {
        let keys = aws::profile(context, aws_profile(settings, provider).as_deref())?;
        settings.tree["aws"] = json!({"region": keys.get("region")});
    }
    settings.tree["region"] = json!(settings.first(&provider.region));
    Ok(())
}

impl Finder<'_> {
    pub(super) fn set_aws_region(&mut self) {
        if self.provider.cloud == Some(Cloud::Aws) {
            self.found
                .set(&[ENV.into(), "AWS_REGION".into()], self.settings.tree["region"].clone());
        }
    }

    /// Adds the credentials of the provider's cloud, if it has one.
    pub(super) fn add_cloud(&mut self) -> Result<()> {
        let Finder { context, settings, provider, .. } = *self;
        match provider.cloud {
            None => return Ok(()),
            Some(Cloud::Aws) => {
                let region = settings
                    .text(&settings.tree["region"])
                    .ok_or_else(|| Failure::general("it has no region").action("set AWS_REGION"))?;
                let usage = Usage::Signature {
                    region,
                    service: provider.service.clone().unwrap_or("bedrock".into()),
                };
                let export = provider.export.as_ref().and_then(|path| settings.text_at(path));
                export.iter().for_each(|(keys, _)| self.found.withhold(keys.clone()));
                // The keys may stand among the agent's settings, where the host's helper would not find them.
                let keys = settings
                    .find("env.AWS_*")
                    .into_iter()
                    .filter_map(|(keys, value)| Some((keys, settings.text(value)?)));
                let mut variables = Vec::new();
                for (keys, value) in
                    keys.filter(|(keys, value)| context.var(&keys[1]).as_ref() != Some(value))
                {
                    variables.push((keys[1].clone(), brig_protocol::Sensitive(value.into())));
                    self.found.handled.push((keys, true));
                }
                let source = Source::Aws {
                    profile: aws_profile(settings, provider),
                    export: export.map(|(_, script)| script),
                    variables,
                };
                let placeholder = self.grant("aws", usage, Some(Secret::From(source)));
                self.found.set(&[ENV.into(), BEARER_VARIABLE.into()], placeholder.into());
            }
            Some(Cloud::Google) => {
                let named = settings.text_at("env.GOOGLE_APPLICATION_CREDENTIALS");
                named.iter().for_each(|(keys, _)| self.found.withhold(keys.clone()));
                let file = google::default_file(context, named.map(|(_, path)| path));
                if file.is_none() && context.on_path("gcloud").next().is_none() {
                    let failure = Failure::general("there are no application default credentials");
                    return Err(failure.action("run `gcloud auth application-default login`"));
                }
                let real = file
                    .as_ref()
                    .map(|path| google::read(context, path))
                    .transpose()?
                    .unwrap_or_default();
                let token = self.grant_google(Source::Google(file));
                let mut shown = json!({"type": "authorized_user", "client_id": "brig", "client_secret": "none", "refresh_token": token});
                for key in ["quota_project_id", "project_id"]
                    .into_iter()
                    .filter(|key| real[key].is_string())
                {
                    shown[key] = real[key].clone();
                }
                let path = format!(".config/gcloud/{}", google::DEFAULT_FILE);
                self.found.accounts.files.insert(path, GuestFile::Text(format!("{shown:#}\n")));
            }
            Some(Cloud::GoogleLogin) => {
                let file = settings.files.get(LOGIN).and_then(|files| files.last());
                let Some(file) = file.filter(|_| settings.tree[LOGIN]["refresh_token"].is_string())
                else {
                    return Ok(());
                };
                let token = self.grant_google(Source::Google(Some(file.clone())));
                let shown = json!({"access_token": token, "refresh_token": token, "token_type": "Bearer", "expiry_date": 1});
                self.found.set(&[LOGIN.into()], shown);
            }
        }
        self.has_key = true;
        Ok(())
    }

    fn grant_google(&mut self, source: Source) -> String {
        self.urls.extend(GOOGLE_TOKEN_URL.parse::<url::Url>().and_then(|url| url.join("/")));
        self.grant("google", Usage::Google, Some(Secret::From(source)))
    }
}
