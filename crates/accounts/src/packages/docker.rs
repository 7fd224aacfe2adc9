//! Docker's logins. The host gets a token for each repository that is pulled, so the guest's engine is never asked for one.

use std::collections::BTreeSet;

use brig_egress::Origin;
use brig_image::source::{DOCKER_HUB, canonical_registry, without_scheme};
use brig_protocol::account::{Account, Usage};
use url::Url;

use super::finder::{Finder, fields};
use super::login::rule;
use crate::{Credential, Source, origin, placeholder, reading};

const PULLS: [&str; 5] =
    ["/v2/", "/v2/**/manifests/*", "/v2/**/blobs/sha*", "/v2/**/tags/list", "/v2/**/referrers/*"];

pub(super) fn read(finder: &mut Finder<'_>) {
    if !finder.terms.has_docker {
        return;
    }
    let place = if finder.context.raw("DOCKER_CONFIG").is_some() {
        "$DOCKER_CONFIG/config.json"
    } else {
        "~/.docker/config.json"
    };
    for (file, config) in finder.trees(&[place]) {
        let keys =
            fields(&config["auths"]).chain(fields(&config["credHelpers"])).map(|(key, _)| key);
        for registry in BTreeSet::from_iter(
            keys.filter_map(|key| without_scheme(key).split('/').next()).map(canonical_registry),
        ) {
            let host = if registry == DOCKER_HUB { brig_image::DOCKER_HUB_API } else { &registry };
            let Ok(url) = Url::parse(&format!("https://{host}")) else { continue };
            // Docker tries plain HTTP too, for a registry on its own machine.
            let plain = Origin::of_url(&url)
                .filter(Origin::is_loopback)
                .and_then(|_| Origin::parse(&format!("http://{host}")));
            let account = Account {
                placeholder: placeholder(&registry),
                origins: origin(&url).into_iter().chain(plain.map(|own| own.to_string())).collect(),
                usage: Usage::Pulls,
                allow: PULLS.map(|path| rule(&["GET", "HEAD"], path.into())).into(),
                deny: Vec::new(),
                value: None,
            };
            finder.add_server(&url).credentials = vec![file.shown.clone()];
            for path in brig_image::ca_directories(finder.context, &registry)
                .flat_map(|top| reading::matching(top.join("*.crt")))
            {
                finder.trust(&path.to_string_lossy());
            }
            finder
                .found
                .credentials
                .push(Credential { account, source: Some(Source::Registry(registry)) });
        }
    }
}
