//! AES-256-GCM, with the secret's name as additional data.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::secret::Secret;
use brig_base::{Result, ResultExt};
use zeroize::Zeroizing;

const KEY_PREFIX: &str = "brigsealed1:";
const MAGIC: &[u8] = b"BRIGSEAL";

/// The key of one secret, which is kept in a keychain item of its own.
pub struct Key(Zeroizing<[u8; 32]>);

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).or_cannot("draw random bytes")?;
    Ok(bytes)
}

fn decode(text: &str) -> Option<Zeroizing<Vec<u8>>> {
    STANDARD.decode(text.trim_end()).ok().map(Zeroizing::new)
}

/// Reads a secret in the older layout, where the password is the value itself in base64.
pub fn unsealed(password: &str) -> Option<Secret> {
    decode(password).map(|value| Secret::new(&value[..]))
}

impl Key {
    pub fn generate() -> Result<Key> {
        random().map(|bytes| Key(Zeroizing::new(bytes)))
    }

    /// Reads a key from a keychain item's password. Returns `None` if the password is not a key.
    pub fn decode(password: &str) -> Option<Key> {
        Some(Key(Zeroizing::new(decode(password.strip_prefix(KEY_PREFIX)?)?[..].try_into().ok()?)))
    }

    pub fn encode(&self) -> Zeroizing<String> {
        Zeroizing::new([KEY_PREFIX, &Zeroizing::new(STANDARD.encode(*self.0))].concat())
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &*self.0).expect("the key has 32 bytes"))
    }

    /// Encrypts the value of the secret `name`, and returns it in base64.
    pub fn seal(&self, name: &str, value: &Secret) -> Result<String> {
        let nonce: [u8; NONCE_LEN] = random()?;
        let mut body = Vec::with_capacity(value.expose().len() + MAX_TAG_LEN);
        body.extend_from_slice(value.expose());
        let sealing = self.cipher().seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(name),
            &mut body,
        );
        sealing.or_cannot("seal the value")?;
        Ok(STANDARD.encode([MAGIC, &nonce, &body].concat()))
    }

    /// Decrypts what [`Key::seal`] returned. Returns `None` if it is damaged, or was sealed with another key or name.
    pub fn open(&self, name: &str, sealed: &str) -> Option<Secret> {
        let mut bytes = decode(sealed).filter(|bytes| bytes.starts_with(MAGIC))?;
        let (nonce, body) = bytes[MAGIC.len()..].split_first_chunk_mut::<NONCE_LEN>()?;
        let value = self
            .cipher()
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), body)
            .ok()?;
        Some(Secret::new(&*value))
    }
}
