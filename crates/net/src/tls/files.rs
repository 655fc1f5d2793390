//! Certificates and keys in PEM files, and noticing that the files have changed.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use sprocket_access::KeyFiles;
use sprocket_sync::Mutex;

use super::{PROVIDER, TlsError};

/// Several times an operating system's list of authorities.
const MAX_FILE_SIZE: usize = 1 << 20;

pub(super) fn read_key(identity: &KeyFiles, files: &mut Files) -> Result<CertifiedKey, TlsError> {
    let chain = files.certificates(&identity.certificate)?;
    let key = decode_key(identity, files.read(&identity.key)?).map_err(|cause| unusable(&identity.key, cause))?;
    let key = PROVIDER.key_provider.load_private_key(key).map_err(|_| {
        unusable(&identity.key, "the key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")
    })?;
    // rustls's own comparison cannot read version 1 certificates, which older OpenSSL makes by default.
    if key.public_key().is_some_and(|public| !chain[0].windows(public.len()).any(|bytes| *bytes == *public)) {
        let cause = format_args!("it is not the key of the first certificate in {:?}", identity.certificate);
        return Err(unusable(&identity.key, cause));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn decode_key(identity: &KeyFiles, pem: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    const CONVERT: &str = "the password is wrong, or the key is encrypted in an obsolete way; \
                               `openssl pkcs8 -topk8 -v2 aes-256-cbc` converts it";
    let text = String::from_utf8_lossy(pem);
    let Some(start) = text.find("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
        let cause = if text.contains("DEK-Info:") { CONVERT } else { "it holds no private key in PEM" };
        return PrivateKeyDer::from_pem_slice(pem).map_err(|_| cause);
    };
    let password = identity.password.as_ref().ok_or("the key is encrypted, and no password is given for it")?;
    // The PEM reader skips labels that it does not know.
    let relabelled = text[start..].replace("ENCRYPTED PRIVATE KEY", "PRIVATE KEY");
    let encrypted = PrivatePkcs8KeyDer::from_pem_slice(relabelled.as_bytes()).map_err(|_| "its PEM is damaged")?;
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(encrypted.secret_pkcs8_der()).map_err(|_| CONVERT)?;
    let key = encrypted.decrypt(password.expose()).map_err(|_| CONVERT)?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}

pub(super) fn self_signed_key() -> Result<CertifiedKey, TlsError> {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]);
    let made = made.map_err(|cause| rustls::Error::General(cause.to_string()))?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    Ok(CertifiedKey::new(vec![made.cert.into()], PROVIDER.key_provider.load_private_key(key.into())?))
}

pub(super) fn unusable(path: &Path, cause: impl Display) -> TlsError {
    TlsError::File { path: path.into(), cause: cause.to_string() }
}

/// The files that something was made from, each with what it held. `None` if it could not be read.
#[derive(Default)]
pub(super) struct Files(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Files {
    /// At least one.
    pub(super) fn certificates(&mut self, path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(self.read(path)?).collect::<Result<Vec<_>, _>>() {
            Ok(none) if none.is_empty() => Err(unusable(path, "it holds no certificate in PEM")),
            certificates => certificates.map_err(|_| unusable(path, "its PEM is damaged")),
        }
    }

    fn read(&mut self, path: &Path) -> Result<&[u8], TlsError> {
        let (_, held) = self.0.push_mut((path.into(), None));
        Ok(held.insert(contents(path).map_err(|cause| unusable(path, cause))?))
    }

    /// Contents are compared, as a file's time may stand still. That costs little beside a handshake.
    fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, held)| contents(path).ok() != *held)
    }
}

fn contents(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8 << 10);
    File::open(path)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_SIZE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned().into())
}

type Loader<T> = dyn Fn(&mut Files) -> Result<T, TlsError> + Send + Sync;

/// Something that is made again when its files have changed.
pub(super) struct Reloading<T> {
    make: Box<Loader<T>>,
    latest: Mutex<(Files, Arc<T>)>,
}

impl<T> Reloading<T> {
    pub(super) fn new(
        make: impl Fn(&mut Files) -> Result<T, TlsError> + Send + Sync + 'static,
    ) -> Result<Self, TlsError> {
        let mut files = Files::default();
        let made = Arc::new(make(&mut files)?);
        Ok(Self { make: Box::new(make), latest: Mutex::new((files, made)) })
    }

    pub(super) fn current(&self) -> Arc<T> {
        let (files, made) = &mut *self.latest.lock();
        if files.have_changed() {
            *files = Files::default();
            match (self.make)(files) {
                Ok(new) => {
                    tracing::info!("the TLS files have changed, and new connections use them");
                    *made = Arc::new(new);
                }
                Err(trouble) => tracing::warn!("{trouble}; the certificates read before stay in use"),
            }
        }
        made.clone()
    }
}
