//! Two nodes show each other that they know the cluster's secret, once for each connection.
//!
//! ```text
//! answerer to caller   a nonce
//! caller to answerer   a nonce of its own, and its proof
//! answerer to caller   its proof
//! ```
//!
//! A proof is an HMAC of the side that makes it, both nonces and the TLS session, if any. So it is of no use on
//! another connection, or sent back. The caller goes first, so that an attacker gets nothing to guess the secret from.

use std::io::{self, ErrorKind};

use sprocket_access::{Cluster, Secret};

use crate::Stream;
use crate::tls::PROVIDER;

const CALLER: &[u8] = b"caller";
const ANSWERER: &[u8] = b"answerer";
/// Sent on a bare stream in place of a nonce or a proof that cannot be given.
const NOTHING: [u8; 32] = [0; 32];

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum ProofFailure {
    #[error("the cluster secrets differ; give every node the same clusterSecret")]
    SecretsDiffer,
    #[error(
        "it has no cluster secret; give it the same clusterSecret, or, if it is Apache's, list its address in \
         clusterAllowedAddresses"
    )]
    NoSecret,
}

/// One side's half of an exchange.
pub struct Challenge {
    secret: Secret,
    nonce: [u8; 32],
    binding: Option<[u8; 32]>,
}

impl Challenge {
    /// `binding` is the [TLS session's](crate::TlsSession::channel_binding), if there is one.
    pub fn new(secret: &Secret, binding: Option<[u8; 32]>) -> io::Result<Self> {
        let mut nonce = [0; 32];
        PROVIDER.secure_random.fill(&mut nonce).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        Ok(Self { secret: secret.clone(), nonce, binding })
    }

    fn parts<'a>(&'a self, side: &'a [u8], provers: &'a [u8], verifiers: &'a [u8]) -> [&'a [u8]; 4] {
        [side, provers, verifiers, self.binding.as_ref().map_or(&[], |binding| binding)]
    }

    fn prove(&self, side: &[u8], their_nonce: &[u8]) -> [u8; 32] {
        self.secret.prove(&self.parts(side, &self.nonce, their_nonce))
    }

    fn accepts(&self, side: &[u8], their_nonce: &[u8], proof: &[u8]) -> bool {
        self.secret.accepts(&self.parts(side, their_nonce, &self.nonce), proof)
    }

    /// The answerer's first message.
    pub fn nonce(&self) -> [u8; 32] {
        self.nonce
    }

    /// The caller's nonce and proof.
    pub fn claim(&self, their_nonce: &[u8]) -> Vec<u8> {
        [self.nonce, self.prove(CALLER, their_nonce)].concat()
    }

    /// The answerer's proof, if the caller's holds.
    pub fn answer(self, claim: &[u8]) -> Option<[u8; 32]> {
        let (nonce, proof) = claim.split_at_checked(self.nonce.len())?;
        self.accepts(CALLER, nonce, proof).then(|| self.prove(ANSWERER, nonce))
    }

    pub fn accepts_answer(&self, their_nonce: &[u8], proof: &[u8]) -> bool {
        self.accepts(ANSWERER, their_nonce, proof)
    }
}

impl Stream {
    pub fn challenge(&self, secret: &Secret) -> io::Result<Challenge> {
        Challenge::new(secret, self.channel_binding()?)
    }

    /// The caller's part, on a bare stream.
    pub async fn prove(&self, secret: &Secret, cluster: &Cluster) -> io::Result<()> {
        let nonce = self.read_array().await?;
        if nonce == NOTHING {
            return self.require_listed(cluster, ProofFailure::NoSecret);
        }
        let challenge = self.challenge(secret)?;
        self.write(&challenge.claim(&nonce)).await?;
        let holds = challenge.accepts_answer(&nonce, &self.read_array::<32>().await?);
        if holds { Ok(()) } else { self.require_listed(cluster, ProofFailure::SecretsDiffer) }
    }

    /// The answerer's part, on a bare stream. Says whether the caller knows the secret.
    pub async fn demand_proof(&self, cluster: &Cluster) -> io::Result<bool> {
        let Some(secret) = cluster.secret() else { return self.write(&NOTHING).await.map(|()| false) };
        let challenge = self.challenge(secret)?;
        self.write(&challenge.nonce).await?;
        let proof = challenge.answer(&self.read_array::<64>().await?);
        self.write(&proof.unwrap_or(NOTHING)).await?;
        Ok(proof.is_some())
    }

    /// A node that has failed the proof is accepted if its address is listed.
    pub fn require_listed(&self, cluster: &Cluster, otherwise: ProofFailure) -> io::Result<()> {
        match cluster.knows(self.address().ip()) {
            true => Ok(()),
            false => Err(io::Error::new(ErrorKind::PermissionDenied, otherwise)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_once_for_one_secret_side_and_session() {
        let half = |secret, binding| Challenge::new(&Secret::new(secret), binding).unwrap();
        let (caller, answerer) = (half("ours", Some([1; 32])), half("ours", Some([1; 32])));
        let (nonce, claim) = (answerer.nonce, caller.claim(&answerer.nonce));
        assert_eq!(half("ours", Some([1; 32])).answer(&claim), None, "replayed");
        assert_eq!(Challenge { nonce, ..half("theirs", Some([1; 32])) }.answer(&claim), None);
        assert_eq!(Challenge { nonce, ..half("ours", Some([2; 32])) }.answer(&claim), None, "relayed");
        assert_eq!(Challenge { nonce, ..half("ours", None) }.answer(&claim), None, "relayed without TLS");
        assert!(!caller.accepts(ANSWERER, &caller.nonce, &caller.prove(CALLER, &caller.nonce)), "reflected");
        assert!(caller.accepts(ANSWERER, &nonce, &answerer.answer(&claim).unwrap()));
    }
}
