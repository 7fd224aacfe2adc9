//! The start of a push, and the server's report on it, as gitprotocol-pack(5) gives them.

const FLUSH: &[u8] = b"0000";

/// The start of a push: the ref updates that the client asks for, and the capabilities that it uses.
#[derive(Debug, Default, PartialEq)]
pub struct Commands {
    pub updates: Vec<Update>,
    pub capabilities: Vec<String>,
}

/// The update of one git ref in a push.
#[derive(Debug, PartialEq)]
pub struct Update {
    pub name: String,
    /// Whether the update creates the ref. The server refuses a creation if the ref exists.
    pub is_creation: bool,
    pub is_deletion: bool,
}

/// Splits off the lines up to the first flush packet. Returns `None` if that has not come yet.
fn lines(mut bytes: &[u8]) -> Result<Option<Vec<&[u8]>>, &'static str> {
    let mut lines = Vec::new();
    while let Some(digits) = bytes.get(..4) {
        if digits == FLUSH {
            return Ok(Some(lines));
        }
        let size = digits
            .iter()
            .try_fold(0, |size, digit| Some(size * 16 + char::from(*digit).to_digit(16)? as usize));
        let size = size.filter(|size| *size > 4).ok_or("it is not in git's protocol")?;
        let Some(line) = bytes.split_off(..size) else { break };
        lines.push(&line[4..]);
    }
    Ok(None)
}

impl Commands {
    /// Parses the start of a push. Returns `None` if more bytes are needed.
    pub fn parse(bytes: &[u8]) -> Result<Option<Commands>, &'static str> {
        let Some(lines) = lines(bytes)? else { return Ok(None) };
        let is_id = |id: &str| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let is_zero = |id: &str| id.bytes().all(|byte| byte == b'0');
        let mut commands = Commands::default();
        for line in lines {
            let line = str::from_utf8(line).map_err(|_| "a ref's name is not UTF-8")?;
            let line = line.strip_suffix('\n').unwrap_or(line);
            let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            commands.capabilities.extend(capabilities.split_whitespace().map(String::from));
            match Vec::from_iter(command.split(' '))[..] {
                ["shallow", id] if is_id(id) => {}
                [old, new, name]
                    if is_id(old) && is_id(new) && !name.contains(char::is_control) =>
                {
                    // A server ignores an old id of zeros in a deletion, so there it does not prove that the ref was
                    // absent.
                    let is_creation = is_zero(old) && !is_zero(new);
                    let is_deletion = is_zero(new);
                    commands.updates.push(Update { name: name.into(), is_creation, is_deletion });
                }
                _ => return Err("it is signed, or has something other than ref updates"),
            }
        }
        Ok(Some(commands))
    }

    /// Whether the client has asked for `capability`. git also accepts any capability with a value after it.
    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|asked| asked.split('=').next() == Some(capability))
    }

    /// Returns the refs that the server's report says were updated. A hook's text is on another band, and is ignored.
    pub fn accepted(&self, reply: &[u8]) -> Vec<String> {
        let all = |bytes| lines(bytes).ok().flatten().unwrap_or_default();
        let bands = all(reply);
        let first_band = Vec::from_iter(bands.iter().filter_map(|line| line.strip_prefix(b"\x01")));
        let first_band = first_band.concat();
        let report = if self.has("side-band-64k") { all(&first_band) } else { bands };
        let names = report.into_iter().filter_map(|line| line.strip_prefix(b"ok "));
        names.map(|name| String::from_utf8_lossy(name).trim_end_matches('\n').into()).collect()
    }

    /// Builds a report that refuses each update, which is the way to make `git push` show a reason.
    pub fn rejection(&self, why: impl Fn(&Update) -> String) -> Vec<u8> {
        let line = |text: &[u8]| [format!("{:04x}", text.len() + 4).as_bytes(), text].concat();
        let each =
            self.updates.iter().map(|update| format!("ng {} {}\n", update.name, why(update)));
        let texts = ["unpack ok\n".into()].into_iter().chain(each);
        let report = Vec::from_iter(texts.flat_map(|text| line(text.as_bytes())).chain(*b"0000"));
        if !self.has("side-band-64k") {
            return report;
        }
        report
            .chunks(995)
            .flat_map(|piece| line(&[b"\x01", piece].concat()))
            .chain(*b"0000")
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn line(text: &str) -> String {
        format!("{:04x}{text}", text.len() + 4)
    }

    #[test]
    fn a_deletion_is_no_creation_and_a_hooks_text_is_no_report() {
        let zeros = "0".repeat(40);
        let wire =
            line(&format!("{zeros} {zeros} refs/heads/a\0 side-band-64k push-options=1")) + "0000";
        let commands = Commands::parse(wire.as_bytes()).unwrap().unwrap();
        assert!(!commands.updates[0].is_creation && commands.has("push-options"));
        let report = line("unpack ok\n") + &line("ok refs/heads/a\n") + "0000";
        let accepted =
            |band: &str| commands.accepted((line(&format!("{band}{report}")) + "0000").as_bytes());
        assert_eq!((accepted("\x01"), accepted("\x02")), (vec!["refs/heads/a".into()], vec![]));
        assert!(Commands::parse((line("push-cert\0") + "0000").as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn updates_are_read_whole_or_not_yet(names in prop::collection::vec("[a-z/é]{1,9}", 0..5), cut: usize, pack: Vec<u8>) {
            let old = "0".repeat(40);
            let new = "1".repeat(40);
            let wire = String::from_iter(names.iter().map(|name| line(&format!("{old} {new} {name}\n")))) + "0000";
            prop_assert_eq!(Commands::parse(&wire.as_bytes()[..cut % wire.len()]), Ok(None));
            let commands = Commands::parse(&[wire.as_bytes(), &pack].concat()).unwrap().unwrap();
            prop_assert!(commands.updates.iter().map(|update| &update.name).eq(&names));
            prop_assert!(commands.accepted(&commands.rejection(|_| "no".into())).is_empty());
        }
    }
}
