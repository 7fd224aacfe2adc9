//! A commit that is not yet signed, as gitformat-signature(5) gives it.

use serde::{Deserialize, Serialize};

const MAX_SUBJECT: usize = 72;
const NOT_A_COMMIT: &str = "the host signs commits, and nothing else";
/// The headers that must not come after the committer's, since a second one could be read in place of the first. The
/// last four belong to a tag.
const FIXED_HEADERS: [&str; 10] = [
    "tree",
    "parent",
    "author",
    "committer",
    "gpgsig",
    "gpgsig-sha256",
    "object",
    "type",
    "tag",
    "tagger",
];

/// The parts of a commit that are checked, or shown to the user, before it is signed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// The committer's name. The author's is not used, since a rebase keeps another person as the author of their work.
    pub name: String,
    /// The committer's email address.
    pub email: String,
    /// The first line of the message, cut short and without control characters.
    pub subject: String,
}

impl Commit {
    /// Parses an unsigned commit object, and refuses anything else, such as a tag.
    pub fn parse(bytes: &[u8]) -> Result<Commit, &'static str> {
        Commit::read(&String::from_utf8_lossy(bytes)).ok_or(NOT_A_COMMIT)
    }

    fn read(text: &str) -> Option<Commit> {
        let (head, message) = text.split_once("\n\n").filter(|_| !text.contains('\0'))?;
        let is_id = |id: &&str| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let mut lines = head.split('\n').peekable();
        lines.next()?.strip_prefix("tree ").filter(is_id)?;
        while lines.next_if(|line| line.strip_prefix("parent ").filter(is_id).is_some()).is_some() {
        }
        person(lines.next()?.strip_prefix("author ")?)?;
        let (name, email) = person(lines.next()?.strip_prefix("committer ")?)?;
        // A line that begins with a space continues a header, and the committer's has one line.
        if lines.peek().is_some_and(|line| line.starts_with(' '))
            || lines
                .any(|line| line.split(' ').next().is_some_and(|key| FIXED_HEADERS.contains(&key)))
        {
            return None;
        }
        let subject = message.chars().take_while(|c| *c != '\n').filter(|c| !c.is_control());
        Some(Commit {
            name: name.into(),
            email: email.into(),
            subject: subject.take(MAX_SUBJECT).collect(),
        })
    }

    /// Whether this person committed it. git trims punctuation from both parts of an identity.
    pub fn is_by(&self, name: &str, email: &str) -> bool {
        let is_trimmed = |c: char| c <= ' ' || ".,:;<>\"\\'".contains(c);
        [(&self.name, name), (&self.email, email)]
            .iter()
            .all(|(own, wanted)| own.trim_matches(is_trimmed) == wanted.trim_matches(is_trimmed))
    }
}

/// Reads `name <email> seconds zone`.
fn person(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.split_once(" <")?;
    let (email, time) = rest.split_once("> ")?;
    let is_time = time.split(' ').map(str::parse::<i64>).map(|number| number.is_ok()).eq([true; 2]);
    (is_time && !name.contains(['<', '>']) && !email.contains(['<', '>'])).then_some((name, email))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ID: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";

    fn commit(more: &str, message: &str) -> String {
        format!(
            "tree {ID}\nparent {ID}\nauthor b <b@b.test> 1 +0000\ncommitter a Jr <a@a.test> 1 -0100\n{more}\n{message}"
        )
    }

    #[test]
    fn only_a_commit_with_one_committer_is_taken() {
        let merge = Commit::parse(
            commit(&format!("mergetag object {ID}\n type commit\n \n v1\n"), "m\n").as_bytes(),
        );
        assert!(
            merge.as_ref().unwrap().is_by("a Jr.", "a@a.test")
                && !merge.unwrap().is_by("b", "b@b.test")
        );
        for other in [
            format!("object {ID}\ntype commit\ntag v1\ntagger a <a@a.test> 1 +0000\n\nrelease\n"),
            "certificate version 0.1\npusher a <a@a.test> 1 +0000\n\n".into(),
            "\0\0\0 session\x32\0\0\0\x03git\0\0\0\x0essh-connection".into(),
            commit("committer b <b@b.test> 1 +0000\n", "m"),
            commit(" <b@b.test>\n", "m"),
            commit("gpgsig x\n", "m"),
            commit("", "m\0"),
            commit("", "m").replace("a@a.test>", "a@a.test> <b@b.test>"),
        ] {
            assert_eq!(Commit::parse(other.as_bytes()), Err(NOT_A_COMMIT), "{other}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_message_changes_the_committer_or_brings_an_escape(message in "(committer b <b@b> 1 \\+0|\n|\x1b|é){0,90}") {
            let parsed = Commit::parse(commit("", &message).as_bytes()).unwrap();
            prop_assert!(parsed.is_by("a Jr", "a@a.test") && !parsed.subject.contains(char::is_control));
        }
    }
}
