//! Text that must not be shown.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::{fmt, sync::Arc};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

const MAX_FILE_SIZE: usize = 4096;

/// A key or password. It prints as [`Secret::MASK`], and is compared in constant time.
#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    pub const MASK: &'static str = "******";

    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn random() -> io::Result<Self> {
        let bytes = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
        let bytes = bytes.map_err(|_| io::Error::other("the system gives no random bytes"))?;
        Ok(Self::new(URL_SAFE_NO_PAD.encode(bytes.expose())))
    }

    /// The file's text, without the white space around it.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        match text.trim() {
            _ if bytes.len() > MAX_FILE_SIZE => {
                Err(io::Error::other("the file is over 4 KiB; it must hold only the secret"))
            }
            _ if is_malformed => Err(io::Error::other("the file is not UTF-8 text")),
            "" => Err(io::Error::other("the file is empty")),
            secret => Ok(Self::new(secret)),
        }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Shows, without giving the secret away, that the sender of `parts` knows it.
    pub fn prove(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes()));
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        let mut proof = [0; 32];
        proof.copy_from_slice(context.sign().as_ref());
        proof
    }

    pub fn accepts(&self, parts: &[&[u8]], proof: &[u8]) -> bool {
        self.prove(parts).ct_eq(proof).into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        // Comparing digests hides the lengths too.
        let [ours, theirs] = [self, other].map(|secret| digest::digest(&digest::SHA256, secret.0.as_bytes()));
        ours.as_ref().ct_eq(theirs.as_ref()).into()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::MASK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_the_same_secret_however_an_editor_saved_it() {
        let utf_16: Vec<u8> = "\u{feff}sesame\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [b"sesame", "\u{feff}sesame\r\n".as_bytes(), &utf_16] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(Secret::from_file(file.path()).unwrap().expose(), "sesame");
        }
    }

    #[test]
    fn a_proof_holds_for_one_secret_and_one_split_of_the_parts() {
        let secret = Secret::new("open sesame");
        let proof = secret.prove(&[b"ab", b"c"]);
        assert!(secret.accepts(&[b"ab", b"c"], &proof));
        assert!(!secret.accepts(&[b"a", b"bc"], &proof));
        assert!(!secret.accepts(&[b"ab", b"c"], &proof[..31]));
        assert!(!Secret::new("open barley").accepts(&[b"ab", b"c"], &proof));
        assert_eq!(format!("{secret:?}"), "******");
    }
}
