//! Verifying the other end's certificate.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use super::files::{Files, unusable};
use super::{PROVIDER, TlsError};

#[derive(Debug)]
pub(super) struct Authorities {
    roots: Arc<RootCertStore>,
    /// As in Java, each is trusted as it stands too. That is how a self-signed one is used.
    certificates: Vec<CertificateDer<'static>>,
}

impl Authorities {
    pub(super) fn read(files: &mut Files, path: &Path) -> Result<Self, TlsError> {
        let (certificates, mut roots) = (files.certificates(path)?, RootCertStore::empty());
        match roots.add_parsable_certificates(certificates.iter().cloned()) {
            (0, _) => Err(unusable(path, "none of its certificates can be read")),
            _ => Ok(Self { roots: Arc::new(roots), certificates }),
        }
    }

    fn contains(&self, certificate: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|listed| listed == certificate)
    }
}

/// The methods that both verifiers have. Where any certificate will do, it is idle to ask who holds its key, and
/// asking would shut out the version 1 certificates that rustls cannot read.
macro_rules! signature_checks {
    () => {
        signature_checks!(verify_tls12_signature);
        signature_checks!(verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
    ($verify:ident) => {
        fn $verify(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match self.authorities {
                Some(_) => $verify(message, certificate, signature, &PROVIDER.signature_verification_algorithms),
                None => Ok(HandshakeSignatureValid::assertion()),
            }
        }
    };
}

#[derive(Debug)]
pub(super) struct ServerCheck {
    /// `None` trusts anyone.
    pub(super) authorities: Option<Authorities>,
    pub(super) checks_host: bool,
}

impl ServerCertVerifier for ServerCheck {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        links: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(authorities) = &self.authorities {
            let parsed = ParsedCertificate::try_from(certificate)?;
            if !authorities.contains(certificate) {
                let algorithms = PROVIDER.signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, &authorities.roots, links, now, algorithms)?;
            }
            if self.checks_host {
                verify_server_name(&parsed, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

#[derive(Debug)]
pub(super) struct ClientCheck {
    /// `None` trusts anyone.
    authorities: Option<(Authorities, Arc<dyn ClientCertVerifier>)>,
    is_required: bool,
}

impl ClientCheck {
    pub(super) fn new(authorities: Option<Authorities>, is_required: bool) -> Result<Self, Error> {
        let with_verifier = |authorities: Authorities| {
            let builder = WebPkiClientVerifier::builder_with_provider(authorities.roots.clone(), PROVIDER.clone());
            builder.build().map(|verifier| (authorities, verifier)).map_err(|cause| Error::General(cause.to_string()))
        };
        Ok(Self { authorities: authorities.map(with_verifier).transpose()?, is_required })
    }
}

impl ClientCertVerifier for ClientCheck {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.authorities.as_ref().map_or(&[], |(_, verifier)| verifier.root_hint_subjects())
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        links: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match &self.authorities {
            Some((authorities, verifier)) if !authorities.contains(certificate) => {
                verifier.verify_client_cert(certificate, links, now)
            }
            _ => Ok(ClientCertVerified::assertion()),
        }
    }

    signature_checks!();
}
