//! Removes what may be private from the few files that the guest needs even if they were edited on the host.

use brig_base::tokens;

/// The properties of `java.security` that choose providers and algorithms.
const JAVA_KEYS: [&str; 12] = [
    "crypto.policy",
    "jceks.",
    "jdk.",
    "keystore.type",
    "login.configuration.provider",
    "networkaddress.",
    "package.",
    "policy.",
    "securerandom.",
    "security.overridePropertiesFile",
    "security.provider.",
    "ssl.",
];

/// Whether apt's sources, as [`apt`] has left them, still have a token.
pub fn apt_has_token(text: &str) -> bool {
    let paths =
        text.split_whitespace().filter_map(|word| word.split_once("://")?.1.split_once('/'));
    tokens::find(text.as_bytes()).is_some()
        || tokens::is_in_path(paths.flat_map(|(_, path)| path.split('/')))
}

/// Returns apt's sources, mirror lists or preferences without their comments, and without each URL's login and query.
pub fn apt(text: &str) -> String {
    let line = |line: &str| {
        let words =
            line.split_inclusive(char::is_whitespace).take_while(|word| !word.starts_with('#'));
        words.map(without_login).collect::<String>().trim_end().to_owned() + "\n"
    };
    // A blank line ends a stanza, so a comment must not leave one.
    text.lines().filter(|line| !line.trim_start().starts_with('#')).map(line).collect()
}

fn without_login(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    let place = rest.rsplit('@').next().unwrap_or_default();
    match place.split_once(['?', '#']) {
        Some((place, _)) => format!("{scheme}://{place} "),
        None => format!("{scheme}://{place}"),
    }
}

/// Returns the properties of a `java.security` that [`JAVA_KEYS`] lists, except for any that names a server.
pub fn java_security(text: &str) -> String {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', '!']));
    let joined = lines
        .map(|line| line.strip_suffix('\\').map_or(format!("{line}\n"), String::from))
        .collect::<String>();
    let is_kept = |line: &&str| {
        JAVA_KEYS.iter().any(|key| line.starts_with(key))
            && !line.replace("http://www.w3.org/", "").contains("://")
    };
    joined.split_inclusive('\n').filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_stanza_stays_whole_without_its_comments() {
        let sources = "Types: deb\r\n# was https://me:old@a.test\r\nURIs: https://me:pw@a.test/x http://b.test?t=1\r\n\r\nTypes: deb\r\n";
        assert_eq!(
            apt(sources),
            "Types: deb\nURIs: https://a.test/x http://b.test\n\nTypes: deb\n"
        );
    }

    #[test]
    fn java_keeps_its_providers_and_loses_its_servers() {
        let text = "# note\nsecurity.provider.1=SUN\njdk.a=b, \\\n  c\nocsp.responderURL=x\npolicy.url.3=\\\n https://a.test\n";
        assert_eq!(java_security(text), "security.provider.1=SUN\njdk.a=b, c\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_login_survives(login in "[a-z@:/#?%]{1,12}", space in "[ \t]{1,2}") {
            let line = format!("deb [arch=all]{space}https://{login}@a.test/repo{space}main # {login}");
            prop_assert_eq!(apt(&line), format!("deb [arch=all]{space}https://a.test/repo{space}main\n"));
        }
    }
}
