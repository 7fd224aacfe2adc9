//! `.netrc`, and apt's files in the same format.

use netrc_rs::Machine;
use url::Url;

use super::finder::File;
use super::login::Login;

#[derive(Default)]
pub struct Netrc(Vec<Machine>);

impl Netrc {
    pub(super) fn parse(file: &File) -> Result<Netrc, String> {
        // The library knows neither comments nor quotes.
        let lines =
            Vec::from_iter(file.text.lines().filter(|line| !line.trim_start().starts_with('#')));
        let parsed = netrc_rs::Netrc::parse(lines.join("\n"), true)
            .map_err(|_| "it is not in the format of .netrc")?;
        let mut machines = parsed.machines;
        let words = machines
            .iter_mut()
            .flat_map(|own| [&mut own.name, &mut own.login, &mut own.password])
            .flatten();
        for word in words.filter(|word| word.starts_with('"')) {
            *word = word[1..].strip_suffix('"').ok_or("a value in quotes has a space")?.into();
        }
        Ok(Netrc(machines))
    }

    /// Each machine's name, with its login.
    pub fn logins(&self) -> impl Iterator<Item = (&str, Login)> {
        self.0.iter().filter_map(|machine| Some((machine.name.as_deref()?, login_of(machine)?)))
    }

    /// The login for a URL's host, or with `takes_default` that of the entry for any other.
    pub fn login_for(&self, url: &Url, takes_default: bool) -> Option<Login> {
        let is_its = |name: &str| {
            [url.authority(), url.host_str().unwrap_or_default()]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        let default = || {
            self.0.iter().find(|machine| machine.name.is_none() && takes_default).and_then(login_of)
        };
        self.logins().find(|(name, _)| is_its(name)).map(|(_, login)| login).or_else(default)
    }
}

fn login_of(machine: &Machine) -> Option<Login> {
    let [user, password] =
        [&machine.login, &machine.password].map(|word| word.as_deref().unwrap_or_default());
    (!user.is_empty() || !password.is_empty()).then(|| Login::basic(user, password))
}
