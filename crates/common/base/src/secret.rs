//! A credential's value, and the grammar of the names that it is stored under.

use std::fmt;

use zeroize::Zeroizing;

const MAX_NAME: usize = 128;

/// A secret value. It has no `Display` and no `Serialize`, and is zeroed when dropped.
#[derive(Clone, PartialEq)]
pub struct Secret(Zeroizing<Vec<u8>>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Secret {
        Secret(Zeroizing::new(bytes.into()))
    }

    /// The secret's bytes, which the caller must not log or print.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Checks that `name` can be a secret's name, and says why if it cannot.
pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if name.len() > MAX_NAME {
        Err(format!("a secret's name has at most {MAX_NAME} bytes"))
    } else if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(allowed) {
        Ok(())
    } else {
        Err(format!(
            "{name:?} is not a secret's name: use letters, digits, dash and underscore, \
             starting with a letter"
        ))
    }
}
