//! The types that settings have: how each is parsed, and how its values combine.

use std::path::{Component, Path};
use std::str::FromStr;

use brig_base::{Failure, gitignore};
use serde_json::{Value, json};

use super::property::{Kind, Place};
use crate::port::{self, Port};
use crate::posture::{Internet, Posture};
use crate::{mount, size};

/// The value of a list's flag that empties the list. As a line of `protect`, it turns protection off.
pub const NONE: &str = "none";
/// The value of `--protect` that forgets the sandbox's own lines.
pub const DEFAULT: &str = "default";

type Lines = Vec<String>;
type Read<T> = Result<T, String>;

pub const SWITCH: Kind<bool> = single(
    |words, _| match &*words[0].trim().to_lowercase() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(format!("{:?} is neither true nor false", words[0])),
    },
    || json!({"type": ["boolean", "null"]}),
);

pub const COUNT: Kind<u32> = Kind {
    bad_flag: bad_number,
    ..single(
        |words, place| positive(&words[0], place),
        || json!({"type": ["integer", "null"], "minimum": 1}),
    )
};

/// An amount of memory, in MB. Only a file may give a unit, since the Go brig refuses one in a flag or a variable.
pub const MEGABYTES: Kind<u32> = Kind {
    read: |words, place| match place {
        Some(_) if words[0].trim_end().ends_with(char::is_alphabetic) => megabytes(&words[0]),
        _ => positive(&words[0], place),
    },
    schema: || json!({"type": ["integer", "string", "null"], "minimum": 1}),
    ..COUNT
};

pub const IMAGE_NAME: Kind<String> = single(
    |words, place| match place.is_some() && words[0].starts_with('-') {
        true => Err("an image cannot start with -".into()),
        false => Ok(words[0].clone()),
    },
    || json!({"type": ["string", "null"]}),
);

pub const POSTURE: Kind<Posture> =
    Kind { schema: || json!({"anyOf": [{"enum": Posture::WORDS}, {"type": "null"}]}), ..parsed() };

pub const INTERNET: Kind<Internet> =
    Kind { schema: || json!({"anyOf": [{"enum": Internet::WORDS}, {"type": "null"}]}), ..parsed() };

/// A list of port numbers. A flag's list replaces the remembered one, and each layer's replaces the one below.
pub const PORT_NUMBERS: Kind<Vec<u16>> = Kind {
    is_list: true,
    ..single(
        |words, place| {
            let mut ports = Result::<Vec<_>, _>::from_iter(
                list(words, place)?.iter().map(|word| port::number(word)),
            )?;
            ports.sort_unstable();
            ports.dedup();
            Ok(ports)
        },
        || json!({"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 65535}}),
    )
};

/// A list of published ports. A flag's ports are added to the remembered ones.
pub const PORTS: Kind<Vec<Port>> = Kind {
    is_list: true,
    bad_flag: |_, cause| Failure::usage(cause),
    amend: |remembered, typed| {
        let mut ports = remembered.cloned().unwrap_or_default();
        port::merge(&mut ports, typed).map(|()| Some(ports))
    },
    ..single(
        |words, place| {
            let ports = words.iter().map(|word| word.parse()).collect::<Read<Vec<_>>>()?;
            place.map_or(Ok(()), |_| port::merge(&mut Vec::new(), &ports)).map(|()| ports)
        },
        || json!({"type": "array", "items": {"type": ["string", "integer"]}}),
    )
};

/// A list of mounts. A flag's list replaces the remembered one, and adds to the files'.
pub const MOUNTS: Kind<Lines> = lines(|words, place| {
    let is_anchored = |text: &String| text.starts_with(['/', '~']);
    match place {
        Some(_) if words.iter().any(|text| mount::split(text).0.is_empty()) => {
            Err("write each as HOST[:GUEST][:ro]".into())
        }
        Some(place) if place != Place::Target && !words.iter().all(is_anchored) => {
            Err("a mount's host path must begin with / or ~".into())
        }
        _ => list(words, place),
    }
});

/// Directories of the project. They combine as [`MOUNTS`] do.
pub const DIRECTORIES: Kind<Lines> = lines(|words, place| {
    match words.iter().find(|text| place.is_some() && !is_project_directory(text)) {
        Some(text) => {
            Err(format!("{text:?} is not a directory inside the project, such as node_modules"))
        }
        None => list(words, place),
    }
});

/// Lines of a `.gitignore`. A flag's lines add to the remembered ones, and those to the files'.
pub const PATTERNS: Kind<Lines> = Kind {
    amend: |remembered, typed| Ok(Some(add_patterns(remembered, typed))),
    ..lines(|words, place| {
        place.map(|_| gitignore::matcher(words)).transpose()?;
        list(words, place)
    })
};

/// As [`PATTERNS`], where `none` turns protection off and a higher layer's lines turn it on again.
pub const PROTECTED: Kind<Lines> = Kind {
    stack: |lower, upper| match upper.is_empty() {
        true => vec![NONE.into()],
        false => lower.iter().filter(|line| !is_none(line)).chain(upper).cloned().collect(),
    },
    amend: |remembered, typed| Ok((*typed != [DEFAULT]).then(|| add_patterns(remembered, typed))),
    ..PATTERNS
};

/// The kind of a setting whose value is one word, which `T` parses.
pub const fn parsed<T: Clone + FromStr<Err = String>>() -> Kind<T> {
    single(|words, _| words[0].parse(), || json!({"type": ["string", "number", "boolean", "null"]}))
}

const fn single<T: Clone>(
    read: fn(&[String], Option<Place>) -> Read<T>,
    schema: fn() -> Value,
) -> Kind<T> {
    Kind {
        is_list: false,
        read,
        bad_flag: |flag, cause| Failure::usage(format!("{flag}: {cause}")),
        schema,
        stack: |_, upper| upper.clone(),
        amend: |_, typed| Ok(Some(typed.clone())),
    }
}

const fn lines(read: fn(&[String], Option<Place>) -> Read<Lines>) -> Kind<Lines> {
    Kind {
        is_list: true,
        stack: |lower, upper| {
            if upper.is_empty() { Vec::new() } else { [&lower[..], upper].concat() }
        },
        ..single(read, || json!({"type": "array", "items": {"type": "string"}}))
    }
}

pub fn is_none(word: &str) -> bool {
    word.eq_ignore_ascii_case(NONE)
}

/// The words of a list. A flag's `none` is the empty list.
fn list(words: &[String], place: Option<Place>) -> Read<Lines> {
    match words {
        _ if place.is_some() || !words.iter().any(|word| is_none(word)) => Ok(words.into()),
        [_] => Ok(Vec::new()),
        _ => Err("none cannot go with another value".into()),
    }
}

fn add_patterns(remembered: Option<&Lines>, typed: &Lines) -> Lines {
    let mut all = remembered.filter(|_| !typed.is_empty()).cloned().unwrap_or_default();
    // The same flags again must not change the list, or they would restart the sandbox.
    let is_known = !typed.is_empty()
        && all.windows(typed.len()).rposition(|known| known == typed).is_some_and(|at| {
            all[at + typed.len()..]
                .iter()
                .all(|later| later.starts_with('!') == typed[0].starts_with('!'))
        });
    if !is_known {
        all.retain(|old| !typed.contains(old));
        all.extend_from_slice(typed);
    }
    all
}

/// Whether a relative path names a directory below the project's top, outside `.git`.
pub fn is_project_directory(text: &str) -> bool {
    let is_plain = |part: Component<'_>| match part {
        Component::Normal(name) => name != ".git",
        other => other == Component::CurDir,
    };
    let path = Path::new(text);
    path.components().all(is_plain) && path.file_name().is_some() && !text.contains('\0')
}

fn positive(text: &str, place: Option<Place>) -> Read<u32> {
    let digits = if place.is_some() { text.replace('_', "") } else { text.into() };
    let number = digits.trim().parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| format!("{text:?} is not a positive whole number"))
}

/// Parses a size with its unit into a whole number of MB.
pub fn megabytes(text: &str) -> Read<u32> {
    let whole = size::parse(text).ok().and_then(|bytes| u32::try_from(bytes >> 20).ok());
    whole.filter(|megabytes| *megabytes > 0).ok_or_else(|| {
        format!("{text:?} is not a whole number of MB, or a size such as 512M or 8G")
    })
}

/// The failure for a flag's bad number. It exits 1 and not 2, as in the Go brig.
fn bad_number(flag: &str, cause: String) -> Failure {
    Failure::general(format!("{flag}: {cause}"))
        .action("if the flag is the agent's, put it after --")
}
