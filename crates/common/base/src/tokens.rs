//! Detects tokens and private keys. All that brig copies or shares without being asked goes through this one check.
//!
//! It knows the forms that providers give their tokens, and the places where one is written down: a URL's login, an
//! `Authorization` header, and the value of a name such as `API_KEY`.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use memchr::memmem;

/// The bytes that mark a private key in PEM, OpenPGP's armor, or OpenVPN's or PuTTY's format, and the object ids that
/// mark one in JKS and PKCS #12.
const KEY_MARKS: [&[u8]; 6] = [
    b"PRIVATE KEY-----",
    b"PRIVATE KEY BLOCK-----",
    b"BEGIN OpenVPN Static key",
    b"PuTTY-User-Key-File-",
    b"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02",
];
/// How a binary OpenPGP secret key begins.
const SECRET_KEY_PACKETS: [u8; 3] = [0x94, 0x95, 0xc5];
/// Prefixes of providers' tokens. No ordinary word begins with one, so any [`MIN_VALUE`] more characters make a token.
const PREFIXES: &str = "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- gldt- glrt- sk-ant- sk-proj- sk-or- \
    sk_live_ sk_test_ rk_live_ whsec_ xoxb- xoxp- xoxa- xoxr- xoxs- xapp- ya29. dckr_pat_ dop_v1_ lin_api_ \
    sntrys_ sntryu_ shpat_ tskey- AGE-SECRET-KEY-";
/// Prefixes of tokens that begin ordinary names too, so what follows must look random.
const SHORT_PREFIXES: &str = "sk- npm_ hf_ pypi- gsk_ xai- ntn_ hvs. AIza ATATT SG.";
const AWS_PREFIXES: [&str; 2] = ["AKIA", "ASIA"];
/// The starts of webhook URLs. Such a URL is a secret, since whoever has it can post there.
const WEBHOOKS: [&str; 2] = ["hooks.slack.com/services/", "discord.com/api/webhooks/"];
/// The ends of the names whose values are secret, in lower case and with only their letters.
const SECRET_NAMES: &str = "token secret password passwd passphrase apikey accesskey secretkey \
    privatekey authkey licensekey";
/// The words by which the name of a variable or a header hints at a secret, in lower case.
const SECRET_WORDS: &str = "auth cookie cred jwt key pass private secret session sign token";
/// The last words of the names of variables that hold plain settings.
const SETTING_WORDS: &str = "ci color debug dir editor endpoint env environment format home host lang level locale location \
    mode model name namespace options opts path platform port profile project region stage timeout timezone tz url version zone";
/// What manuals write in a token's place.
const PLACEHOLDERS: &str = "example your xxx placeholder changeme redacted ...";
const MIN_VALUE: usize = 8;
const MIN_RANDOM: usize = 16;
/// How much of a script is checked at a time, with the rest of its last line.
const PIECE: u64 = 1 << 20;

/// Says what kind of secret the bytes hold, as in "a private key".
pub fn find(bytes: &[u8]) -> Option<&'static str> {
    if holds_a_key(bytes) {
        return Some("a private key");
    }
    tokens(&String::from_utf8_lossy(bytes)).next().map(|_| "a token")
}

/// As [`find`], for an executable file. A compiled program, which has a NUL near its start, is not searched.
pub fn find_in_script(file: &File) -> Option<&'static str> {
    let mut reader = BufReader::with_capacity(512, file);
    reader.fill_buf().is_ok_and(|start| !start.contains(&0)).then_some(())?;
    let next_piece = || {
        let mut piece = Vec::new();
        reader.by_ref().take(PIECE).read_to_end(&mut piece).ok()?;
        reader.read_until(b'\n', &mut piece).ok()?;
        (!piece.is_empty()).then_some(piece)
    };
    std::iter::from_fn(next_piece).find_map(|piece| find(&piece))
}

/// The text with `mask` in each token's place.
pub fn masked(text: &str, mask: &str) -> String {
    tokens(text).fold(text.into(), |masked, token| masked.replace(token, mask))
}

/// Whether the bytes hold a private key.
pub fn holds_a_key(bytes: &[u8]) -> bool {
    // A program that looks for keys holds a key's first line too, but with a quote or a bracket after it.
    let begins_key = |mark: &&[u8]| {
        let mut rests = memmem::find_iter(bytes, mark).map(|at| &bytes[at + mark.len()..]);
        let is_body = |byte: &u8| {
            byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace() || *byte == b'\\'
        };
        rests.any(|rest| !mark.ends_with(b"-----") || rest.first().is_none_or(is_body))
    };
    // 0xc5 also begins some letters in UTF-8, so valid UTF-8 does not count as a packet.
    let is_packet = bytes.first().is_some_and(|first| SECRET_KEY_PACKETS.contains(first));
    is_packet && str::from_utf8(bytes).is_err() || KEY_MARKS.iter().any(begins_key)
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let logins = logins(text).filter(|login| is_secret_login(login));
    logins.chain(webhooks(text)).chain(text.lines().flat_map(words))
}

/// Removes the login from each URL in the text. `ssh://git@host` keeps its user, since it does not work without one.
pub fn without_logins(text: &str) -> Cow<'_, str> {
    let mut kept = Cow::Borrowed(text);
    for login in logins(text) {
        let (user, _) = login.split_once(':').unwrap_or((login, ""));
        for (scheme, left) in [("ssh://", format!("{user}@")), ("://", String::new())] {
            let whole = format!("{scheme}{login}@");
            if kept.contains(&whole) {
                kept = kept.replace(&whole, &format!("{scheme}{left}")).into();
                break;
            }
        }
    }
    kept
}

/// Whether a part of a package repository's path looks like a token, as some providers put one there.
pub fn is_in_path<'a>(mut parts: impl Iterator<Item = &'a str>) -> bool {
    // A long name such as `ContosoEngineering` is mostly words, which random text is not.
    let is_words = |part: &str| {
        let runs = part.split(|c: char| !c.is_ascii_lowercase()).map(str::len);
        runs.filter(|length| *length >= 4).sum::<usize>() * 10 >= part.len() * 7
    };
    parts.any(|part| is_random(part) && !is_words(part) || has_known_form(part))
}

/// Whether a variable or a header may be a secret, by its name or by its value.
pub fn may_be_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.split(' ').any(|word| name.contains(word))
        || is_random(value)
        || logins(value).next().is_some()
        || find(value.as_bytes()).is_some()
}

/// Whether a variable is surely no secret: it is a switch, or is named as a setting such as `AWS_REGION`, and shows no
/// sign of one.
pub fn is_plain_setting(name: &str, value: &str) -> bool {
    let last = name.rsplit('_').next().unwrap_or_default();
    let is_one_of =
        |word: &str, all: &str| all.split(' ').any(|own| own.eq_ignore_ascii_case(word));
    let is_named_so = is_one_of(last, SETTING_WORDS) && !value.contains('?');
    is_one_of(value, "0 1 true false yes no on off") || is_named_so && !may_be_secret(name, value)
}

fn is_random(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let is_run = |part: &str| part.len() >= MIN_RANDOM;
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_run)
        && (is_mixed || has(u8::is_ascii_digit))
}

/// What stands before the `@` of each URL that has one.
fn logins(text: &str) -> impl Iterator<Item = &str> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next()?;
        Some(authority.rsplit_once('@')?.0)
    })
}

fn is_secret_login(login: &str) -> bool {
    match login.split_once(':') {
        Some((user, password)) => {
            let is_generic = ["", "pass", "password", "token", "secret", user]
                .iter()
                .any(|generic| password.eq_ignore_ascii_case(generic));
            is_random(user)
                || !is_generic
                    && !password.contains(['$', '{', '<', '*'])
                    && !is_placeholder(password)
        }
        None => is_random(login),
    }
}

fn webhooks(text: &str) -> impl Iterator<Item = &str> {
    let rests = WEBHOOKS.iter().flat_map(|webhook| text.split(webhook).skip(1));
    let paths = rests.filter_map(|rest| rest.split(|c: char| !is_in_word(c) && c != '/').next());
    paths.filter(|path| is_random(path) && !is_placeholder(path))
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.+~".contains(c)
}

fn is_placeholder(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    PLACEHOLDERS.split(' ').any(|placeholder| word.contains(placeholder))
}

/// The words of a line that are tokens.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = line;
    let mut earlier = ["", ""];
    std::iter::from_fn(move || {
        loop {
            let (between, from_word) = rest.split_at(rest.find(is_in_word)?);
            let (word, after) =
                from_word.split_at(from_word.find(|c| !is_in_word(c)).unwrap_or(from_word.len()));
            let before = std::mem::replace(&mut earlier, ["", word]);
            (rest, earlier[0]) = (after, before[1]);
            // A word with a bracket after it is a call or an index in a program, and not a literal.
            let is_literal = word.len() >= MIN_VALUE && !after.starts_with(['(', '[']);
            if is_literal
                && (has_known_form(word) || is_secret_value(before, between, word))
                && !is_placeholder(word)
            {
                return Some(word);
            }
        }
    })
}

fn has_known_form(word: &str) -> bool {
    // A token may follow a dash, as in `${NAME:-value}`.
    let word = word.trim_start_matches('-');
    let rests =
        |prefixes: &'static str| prefixes.split(' ').filter_map(|one| word.strip_prefix(one));
    let is_aws_id = || {
        word.len() == 20
            && AWS_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
    };
    let is_jwt =
        || word.starts_with("eyJ") && word.split('.').filter(|part| part.len() > 9).count() == 3;
    word.len() > MIN_VALUE + 3
        && (rests(PREFIXES).any(|rest| rest.len() >= MIN_VALUE)
            || rests(SHORT_PREFIXES).any(is_random)
            || is_aws_id()
            || is_jwt())
}

/// Whether the two words before `word` mark it as a secret, as in `API_KEY=word` or `Authorization: Bearer word`.
/// `between` is the text between `name` and `word`.
fn is_secret_value([header, name]: [&str; 2], between: &str, word: &str) -> bool {
    let signs = between.trim_matches(|c: char| c.is_whitespace() || "\"'\\".contains(c));
    let is_opaque = is_random(word)
        || word.contains(|c: char| c.is_ascii_digit()) && word.contains(char::is_alphabetic);
    let is_variable =
        |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let is_one_of = |word: &str, all: &[&str]| all.iter().any(|one| word.eq_ignore_ascii_case(one));
    if signs.is_empty() && is_one_of(name, &["bearer", "basic", "token"]) {
        return is_one_of(header, &["authorization"]) && !is_variable(word)
            || is_opaque && is_one_of(name, &["bearer"]);
    }
    let is_given =
        ["=", ":", ":=", "=>"].contains(&signs) || signs.is_empty() && name.starts_with("--");
    let is_exported = signs == "="
        && !between.contains(' ')
        && is_variable(name)
        && !is_variable(word)
        && !word.contains(['.', '_']);
    is_given && (is_opaque || is_exported) && {
        let letters = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
        SECRET_NAMES.split(' ').any(|end| letters.ends_with(end))
            || ["_KEY", "_PAT", "_AUTH"].iter().any(|end| name.ends_with(end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_token_is_known_by_its_form_or_its_place() {
        let random = "q7Rw2mZk9LpX4vTb8NcY";
        for text in [
            format!("gh auth login --with-token <<< ghp_{random}"),
            format!("echo ${{KEY:-sk-{random}}}"),
            format!("https://{random}@git.test/app"),
            format!("curl https://hooks.slack.com/services/T0/B0/{random}"),
            format!("eyJ{random}.{random}.{random}"),
            "AKIAQ7RW2MZK9LPX4VTB".into(),
            "Bash(curl -H \"Authorization: Bearer opensesame\" *)".into(),
            "{\"access_token\": \"abc123def\"}\r\n".into(),
            "export STRIPE_KEY='abc123def'".into(),
            "GH_TOKEN=opensesame gh pr list".into(),
            "deploy --api-key abc123def".into(),
            "https://a.test/ping?token=abc123def&x=1".into(),
            "psql postgres://app:hunter2@db.test/app".into(),
            "-----BEGIN OPENSSH PRIVATE KEY-----".into(),
        ] {
            assert!(find(text.as_bytes()).is_some(), "{text}");
        }
    }

    #[test]
    fn manuals_and_programs_that_only_speak_of_tokens_pass() {
        for text in [
            "export API_KEY=your-api-key-123",
            "curl -H \"Authorization: Bearer $GITHUB_TOKEN\"",
            "Authorization: Bearer ACCESS_TOKEN",
            "Use Bearer authentication, with a token like ghp_xxxxxxxxxxxx or sk-ant-...",
            "token = read_token_v2(path)",
            "password: os.environ",
            "max_tokens: 128000000",
            "npm_config_update_notifier=false sk-learn-compatible-estimator",
            "git clone ssh://git@git.test/app https://me@git.test/app",
            "postgres://user:password@localhost https://x:${TOKEN}@git.test",
            "https://git.test/app/commit/9fceb02d0ae598e95dc970b74767f19372d61af8",
            "grep -q -- '-----BEGIN RSA PRIVATE KEY-----' \"$1\"",
            "Świetnie",
        ] {
            assert_eq!(find(text.as_bytes()), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_login_stays_in_a_url(user in "[a-z@%]{1,9}", password in "[a-z:@%]{0,9}", noise: Vec<u8>) {
            let url = |scheme: &str| format!("{scheme}://{user}:{password}@a.test/x@y");
            prop_assert_eq!(without_logins(&url("https")).into_owned(), "https://a.test/x@y");
            prop_assert_eq!(without_logins(&url("ssh")).into_owned(), format!("ssh://{user}@a.test/x@y"));
            let hidden = [&noise[..], b" ghp_0123456789 ", &noise].concat();
            prop_assert!(find(&hidden).is_some());
        }
    }
}
