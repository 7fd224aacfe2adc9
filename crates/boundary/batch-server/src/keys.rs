//! The store's certificate, and the key that each task's token is made from.

use std::io;

use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};

use crate::client::Access;
use crate::wire::NAME;

/// The secrets of one batch's store: its TLS certificate and key, and the key for the tasks' tokens.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    #[serde(with = "hex")]
    token_key: Vec<u8>,
    #[serde(with = "hex")]
    pub(crate) certificate: Vec<u8>,
    #[serde(with = "hex")]
    pub(crate) private_key: Vec<u8>,
}

impl Keys {
    pub fn generate() -> io::Result<Keys> {
        let mut token_key = vec![0; 32];
        aws_lc_rs::rand::fill(&mut token_key).map_err(io::Error::other)?;
        let made = rcgen::generate_simple_self_signed([NAME.into()]).map_err(io::Error::other)?;
        Ok(Keys {
            token_key,
            certificate: made.cert.der().to_vec(),
            private_key: made.signing_key.serialize_der(),
        })
    }

    /// Returns the credentials of `task`. Its token is an HMAC of its name, so it is of no use for another task.
    pub fn access(&self, task: &str) -> Access {
        let token = hmac::sign(&self.key(), task.as_bytes()).as_ref().into();
        Access { task: task.into(), token, certificate: self.certificate.clone() }
    }

    /// Whether `token` is the one for `task`.
    pub(crate) fn admits(&self, task: &str, token: &[u8]) -> bool {
        hmac::verify(&self.key(), task.as_bytes(), token).is_ok()
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.token_key)
    }
}
