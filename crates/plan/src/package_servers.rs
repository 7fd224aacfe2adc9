//! The package servers that the user's own tools use: those in their settings, the tools' defaults, and the download
//! hosts that those servers name.
//!
//! The last two are learnt by `sandbox`, and only read here. No file counts that a guest could have written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use brig_base::paths::real_prefix;
use brig_base::{Context, Format, Result, files, glob};
use brig_config::package_servers::{Protocol, TOOLS, Tool, urls, urls_under};
use brig_config::place;
use brig_egress::{KnownHost, Pattern, address};
use serde::{Deserialize, Serialize};
use url::Url;

const FORMAT: Format = Format { version: 1, advice: "delete that file" };

/// One server of one tool.
#[derive(Clone, Debug)]
pub struct Server {
    pub tool: &'static str,
    pub protocol: Option<Protocol>,
    /// The server's URL, without a login or a query.
    pub url: Url,
    /// The file or variable that names it, or `None` for the tool's default.
    pub named_in: Option<String>,
}

/// The user's package servers.
#[derive(Clone, Debug, Default)]
pub struct PackageServers {
    pub servers: Vec<Server>,
}

/// What has been learnt of each tool or server, by its command or its URL.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Learnt {
    pub entries: BTreeMap<String, Lesson>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lesson {
    pub urls: Vec<Url>,
    /// When to learn it again, in seconds since the epoch.
    pub expires: u64,
}

/// What a plan needs of the package servers.
#[derive(Clone, Copy)]
pub struct Needs {
    /// Whether the tools' defaults count. They are public, so a sandbox that is open needs none.
    pub defaults: bool,
    /// Whether the guest's tools get the user's registries, and so need no default in the place of their main one.
    pub gets_settings: bool,
    pub docker: bool,
}

impl Learnt {
    /// The file of the tools' default servers.
    pub fn defaults_file(context: &Context) -> PathBuf {
        context.dirs.cache.join("package-servers/defaults.json")
    }

    /// The file of the servers' download hosts.
    pub fn downloads_file(context: &Context) -> PathBuf {
        context.dirs.cache.join("download-hosts.json")
    }

    /// Reads a file. One that cannot be read is learnt again.
    pub fn load(path: &Path) -> Learnt {
        FORMAT.read(path).ok().flatten().unwrap_or_default()
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        FORMAT.write(path, self)
    }

    fn urls(&self, key: &str) -> &[Url] {
        self.entries.get(key).map_or(&[], |lesson| &lesson.urls)
    }
}

/// The key under which the `index`th command of a tool is learnt.
pub fn command_key(tool: &Tool, index: usize) -> String {
    format!("{} {index}", tool.name)
}

/// A URL in the user's settings.
struct Setting {
    key: String,
    url: Url,
    place: String,
}

impl PackageServers {
    pub fn find(context: &Context, needs: Needs) -> PackageServers {
        let mut found = PackageServers::default();
        let defaults = if needs.defaults {
            Learnt::load(&Learnt::defaults_file(context))
        } else {
            Learnt::default()
        };
        for tool in
            TOOLS.iter().filter(|tool| needs.docker || tool.protocol != Some(Protocol::Docker))
        {
            let texts = texts(context, &tool.files);
            let settings = settings(context, tool, &texts);
            let has_own =
                needs.gets_settings && settings.iter().any(|own| tool.main.contains(&own.key));
            settings
                .into_iter()
                .for_each(|Setting { url, place, .. }| found.add(tool, url, Some(place)));
            for index in (0..tool.defaults.len()).filter(|_| !has_own) {
                defaults
                    .urls(&command_key(tool, index))
                    .iter()
                    .for_each(|url| found.add(tool, url.clone(), None));
            }
            if tool.protocol == Some(Protocol::Docker) {
                docker_registries(context)
                    .into_iter()
                    .for_each(|(url, place)| found.add(tool, url, place));
            }
        }
        found
    }

    fn add(&mut self, tool: &'static Tool, mut url: Url, named_in: Option<String>) {
        // These fail only for a URL with no host, which is left out below.
        let _ = (url.set_username(""), url.set_password(None));
        url.set_query(None);
        let is_closed = |network: ipnet::IpNet| address::closed(network.addr(), &[]).is_some();
        let is_reachable =
            Pattern::of_url(&url).is_some_and(|own| !own.network().is_some_and(is_closed));
        if is_reachable
            && self.servers.iter().all(|old| (old.tool, &old.url) != (&*tool.name, &url))
        {
            self.servers.push(Server { tool: &tool.name, protocol: tool.protocol, url, named_in });
        }
    }

    /// The servers and their download hosts, as hosts that need no question.
    pub fn known_hosts(&self, context: &Context) -> Vec<KnownHost> {
        let downloads = Learnt::load(&Learnt::downloads_file(context));
        let mut known = Vec::new();
        for Server { tool, url, named_in, .. } in &self.servers {
            let reason = match named_in {
                Some(place) => format!("your {tool} uses it, by {place}"),
                None => format!("your {tool} uses it by default"),
            };
            let for_downloads =
                format!("{} keeps its downloads there", url.host_str().unwrap_or_default());
            let hosts = downloads.urls(url.as_str()).iter().map(|url| (url, &for_downloads));
            for (url, reason) in [(url, &reason)].into_iter().chain(hosts) {
                let pattern = Pattern::of_url(url);
                let secure = pattern
                    .iter()
                    .filter(|own| own.port() == Some(80))
                    .map(|own| own.on_port(Some(443)));
                known.extend(
                    pattern
                        .iter()
                        .cloned()
                        .chain(secure)
                        .map(|pattern| KnownHost { pattern, reason: reason.clone() }),
                );
            }
        }
        known
    }
}

/// The text of each of the files at `places` that only the user can have written, with its path as they would type it.
fn texts(context: &Context, places: &[String]) -> Vec<(String, String)> {
    let expanded = place::expand(context, places).flat_map(|path| {
        match path.to_str().filter(|text| text.contains('*')) {
            Some(pattern) => glob::expand(Path::new("/"), pattern.trim_start_matches('/')),
            None => vec![path],
        }
    });
    let read = |path: PathBuf| {
        let is_users = path.is_file()
            && !context.guest_writes(&path)
            && !context.guest_writes(&real_prefix(&path));
        let text = is_users.then(|| files::read_user_text(&path).ok())??;
        Some((context.abbreviate(&path), with_variables(context, &text)))
    };
    expanded.filter_map(read).collect()
}

/// Replaces each `${NAME}` whose variable is set, as npm and Yarn do.
fn with_variables(context: &Context, text: &str) -> String {
    let mut parts = text.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |all, part| {
        match part.split_once('}').and_then(|(name, rest)| Some((context.var(name)?, rest))) {
            Some((value, rest)) => all + &value + rest,
            None => all + "${" + part,
        }
    })
}

/// A tool's URLs, the one that wins first: those of its variables, and then those of its files.
fn settings(context: &Context, tool: &Tool, texts: &[(String, String)]) -> Vec<Setting> {
    let mut variables = context.variables();
    variables.retain(|(name, _)| {
        tool.variables
            .iter()
            .any(|own| glob::matches(own, &name.to_string_lossy().to_ascii_lowercase()))
    });
    variables.sort();
    let mut found = Vec::new();
    for (name, value) in variables {
        let (place, value) =
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned());
        found.extend(urls(&value).map(|(_, url)| Setting {
            key: place.to_ascii_lowercase(),
            url,
            place: place.clone(),
        }));
    }
    for (place, text) in texts {
        // Within a file, the last value of a key wins.
        let in_file = urls_under(text, &tool.keys).into_iter().rev();
        found.extend(in_file.map(|(key, url)| Setting { key, url, place: place.clone() }));
    }
    found
}

/// Docker's default registry, and those that the user has logged in to.
fn docker_registries(context: &Context) -> Vec<(Url, Option<String>)> {
    let files =
        texts(context, &["$DOCKER_CONFIG/config.json".into(), "~/.docker/config.json".into()]);
    let mut found = vec![(brig_image::DOCKER_HUB_API.to_owned(), None)];
    for (place, text) in files.iter().take(1) {
        let config: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let names = ["auths", "credHelpers"]
            .into_iter()
            .filter_map(|key| config[key].as_object())
            .flat_map(|all| all.keys());
        found.extend(names.map(|name| (name.clone(), Some(place.clone()))));
    }
    let url = |name: &str| {
        format!("https://{}", name.trim_start_matches("https://").split('/').next()?).parse().ok()
    };
    found.into_iter().filter_map(|(name, place)| Some((url(&name)?, place))).collect()
}
