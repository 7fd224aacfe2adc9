//! brig's own JSON files. Each is an object whose `version` says which format it has.
//!
//! A [`Format`] writes and checks that key, so the structs have no field for it.

use std::marker::PhantomData;
use std::path::Path;
use std::{fmt, fs, io};

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor,
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Result, ResultExt, files, json};

/// One version of one kind of file.
pub struct Format {
    pub version: u32,
    /// What to do about a file that cannot be read, other than to upgrade brig.
    pub advice: &'static str,
}

/// Why some bytes could not be read in a [`Format`].
#[derive(Debug)]
pub enum FormatError {
    Damaged(serde_json::Error),
    OtherVersion { found: u32, readable: u32 },
}

impl Format {
    /// Reads the file, if there is one.
    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let read = files::optional(fs::read(path))
            .and_then(|bytes| Ok(bytes.map(|bytes| self.parse(&bytes)).transpose()?));
        let read = read.or_cannot(format_args!("read {}", path.display()));
        read.map_err(|failure| failure.action(format!("upgrade brig, or {}", self.advice)))
    }

    /// Replaces the file whole or not at all. Only the user can read a new one.
    pub fn write(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        files::replace(path, (json::indented(&self.versioned(value)) + "\n").as_bytes(), 0o600)
    }

    /// Parses JSON of this format. The version is checked first, since a newer format may have any shape.
    pub fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, FormatError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        match serde_json::from_slice(json).map_err(FormatError::Damaged)? {
            Header { version } if version == self.version => {
                let mut from = serde_json::Deserializer::from_slice(json);
                from.deserialize_map(WithoutVersion(PhantomData::<T>)).map_err(FormatError::Damaged)
            }
            Header { version } => {
                Err(FormatError::OtherVersion { found: version, readable: self.version })
            }
        }
    }

    /// The value with its `version`, for JSON that is not a whole file.
    pub fn versioned<'a, T: Serialize>(&self, value: &'a T) -> impl Serialize + use<'a, T> {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            version: u32,
            #[serde(flatten)]
            value: &'a T,
        }
        Versioned { version: self.version, value }
    }
}

impl fmt::Display for FormatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FormatError::Damaged(error) => error.fmt(f),
            FormatError::OtherVersion { found, readable } => {
                write!(f, "it has format version {found}, and this brig reads {readable}")
            }
        }
    }
}

impl std::error::Error for FormatError {}

impl From<FormatError> for io::Error {
    fn from(error: FormatError) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, error)
    }
}

/// An adapter that hides the `version` key from the type being read. Around `PhantomData<T>` it is the visitor, and
/// around a map it skips that key. Serde's own `flatten` would keep a struct from refusing unknown keys.
struct WithoutVersion<T>(T);

impl<'de, T: Deserialize<'de>> Visitor<'de> for WithoutVersion<PhantomData<T>> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<T, M::Error> {
        T::deserialize(MapAccessDeserializer::new(WithoutVersion(map)))
    }
}

impl<'de, M: MapAccess<'de>> MapAccess<'de> for WithoutVersion<M> {
    type Error = M::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, M::Error> {
        match self.0.next_key::<String>()? {
            Some(key) if key == "version" => {
                self.0.next_value().and_then(|IgnoredAny| self.next_key_seed(seed))
            }
            key => key.map(|key| seed.deserialize(key.into_deserializer())).transpose(),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, M::Error> {
        self.0.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Saved {
        name: String,
    }

    const FORMAT: Format = Format { version: 2, advice: "delete it" };

    #[test]
    fn a_file_reads_back_with_its_version_first() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        assert_eq!(FORMAT.read::<Saved>(&path), Ok(None));
        FORMAT.write(&path, &Saved { name: "a".into() }).unwrap();
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            "{\n  \"version\": 2,\n  \"name\": \"a\"\n}\n"
        );
        assert_eq!(FORMAT.read(&path), Ok(Some(Saved { name: "a".into() })));
    }

    #[test]
    fn another_version_and_an_unknown_key_are_refused() {
        let cause = |json: &str| FORMAT.parse::<Saved>(json.as_bytes()).unwrap_err().to_string();
        assert_eq!(
            cause(r#"{"name": [], "version": 3}"#),
            "it has format version 3, and this brig reads 2"
        );
        assert!(
            cause(r#"{"version": 2, "name": "a", "more": 1}"#).contains("unknown field `more`")
        );
    }
}
